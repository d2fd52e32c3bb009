"""Steps over the data: a small function on each block, whose results add up."""
