"""A raster's labels, on its own grid."""
