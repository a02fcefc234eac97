"""Users' arrays, frames, rasters and files as points, and results back in those forms."""

from kmeans.reading.opening import read, read_as, read_weighted
from kmeans.reading.points import Points
from kmeans.schema import Schema

__all__ = ["Points", "Schema", "read", "read_as", "read_weighted"]
