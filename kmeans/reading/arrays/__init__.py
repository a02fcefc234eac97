"""Arrays and rasters as points, in memory or in files."""
