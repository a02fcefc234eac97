"""Results as files: the labels' formats, and a folder that changes all at once."""
