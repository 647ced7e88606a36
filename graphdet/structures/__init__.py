"""What passes between datasets, models and metrics."""

from graphdet.structures.batch import GraphBatch, gather_rows, to_pixels, to_unit
from graphdet.structures.data_sample import GraphDataSample

__all__ = ["GraphBatch", "GraphDataSample", "gather_rows", "to_pixels", "to_unit"]
