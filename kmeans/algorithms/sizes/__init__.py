"""Clusters whose sizes are bounded."""
