"""Each module here is an analysis, and thereby a command of the same name."""
