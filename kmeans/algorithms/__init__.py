"""The mathematics, over the few operations of a `PointSet`."""
