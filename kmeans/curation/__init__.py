"""Choose rows by way of their clusters: those that repeat others, and balanced samples."""
