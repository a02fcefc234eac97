"""Columns that hold a vector in each cell, however it is spelled."""
