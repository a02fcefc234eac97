"""The mathematics, over the few operations of a `PointSet`. Nothing here uses Dask."""
