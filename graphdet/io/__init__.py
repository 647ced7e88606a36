"""Reading and writing images and graphs."""

from graphdet.io.graphs import read_graph, write_graph
from graphdet.io.graphs.native import graph_from_record, graph_to_record
from graphdet.io.image import Image
from graphdet.io.images import open_image, read_image, read_mosaic, register_image_reader, write_image
from graphdet.io.images.raw_array import RawImageArray
from graphdet.utils.atomic import PathLike, atomic_path, write_json

__all__ = [
    "Image",
    "PathLike",
    "RawImageArray",
    "atomic_path",
    "graph_from_record",
    "graph_to_record",
    "open_image",
    "read_graph",
    "read_image",
    "read_mosaic",
    "register_image_reader",
    "write_graph",
    "write_image",
    "write_json",
]
