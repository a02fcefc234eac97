"""Arrays and rasters as points, in memory or in .npy, .fvecs, Zarr and HDF5 files."""
