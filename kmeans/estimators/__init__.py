"""scikit-learn estimators over `kmeans.fit`."""
