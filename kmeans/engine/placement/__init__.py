"""Where the rows are: their blocks, the owners of those, and when they move."""
