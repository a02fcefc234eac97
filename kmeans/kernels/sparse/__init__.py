"""Sparse rows, whose labels and centroids are those of the same rows made dense."""
