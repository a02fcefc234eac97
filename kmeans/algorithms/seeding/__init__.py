"""Choose the centroids that Lloyd's loop starts from."""
