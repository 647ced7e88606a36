"""The options that every format's reader receives, and the category of its warnings."""

from typing import NamedTuple

from graphdet.graph import Grid


class GraphFileWarning(UserWarning):
    """A graph file cannot store a value, or leaves something undeclared that had to be assumed."""


class GraphReadOptions(NamedTuple):
    """The arguments of `read_graph` that a format's reader may need.

    Attributes:
        grid: The image's grid, as far as it is known.
        image_name: The image's file name without its extension, if the image was given as a path.
        unit: The unit that the user gave for the file's coordinates.
        layer: The name of the GIS layer to read.
        where: An SQL condition that selects GIS features.
    """

    grid: Grid
    image_name: str | None
    unit: str | None
    layer: str | None
    where: str | None
