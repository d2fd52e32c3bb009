"""The options of every interface, each defined and checked once."""
