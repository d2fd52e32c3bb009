"""The mathematics that the analyses apply to models and summaries."""
