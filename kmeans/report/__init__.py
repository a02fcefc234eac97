"""The HTML reports that `kmeans fit` and `kmeans sweep` write."""
