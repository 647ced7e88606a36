"""Figures of graphs over their image. Matplotlib is slow to import, so it is loaded on first use."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from graphdet.graph import Graph
from graphdet.io import Image, PathLike, atomic_path
from graphdet.visualization.layout import MAX_VIEW_SIZE, build_layout
from graphdet.visualization.scene import OverlayScene

_VECTOR_SUFFIXES = (".svg", ".pdf")
_PNG_OPTIONS: dict[str, Any] = {"compress_type": zlib.Z_RLE}  # far faster than the default, and only slightly larger


def save_overlay(
    image: Image | None, graphs: Mapping[str, Graph], path: PathLike, colour_by: str | None = None
) -> None:
    """Draw each graph over the image, with a scale bar and a colour key.

    A volume is shown as its three maximum-intensity projections. Junctions and endpoints are white dots.

    Args:
        image: The background; None gives black.
        graphs: The graphs by title. Each gets its own view.
        path: The `.png`, `.svg` or `.pdf` file to write.
        colour_by: "label" (the edge class) or "radius". The default is "label" if any edge has a class.
    """
    from graphdet.visualization.rendering import render_pixels, save_vector_figure

    layout = build_layout(OverlayScene(image, graphs, colour_by))
    with atomic_path(path) as temporary_path:
        if Path(path).suffix.lower() in _VECTOR_SUFFIXES:
            save_vector_figure(layout, temporary_path)
        else:
            PIL.Image.fromarray(render_pixels(layout)).save(temporary_path, **_PNG_OPTIONS)


def draw_overlay(
    image: Image | None, graphs: Mapping[str, Graph], max_size: int = MAX_VIEW_SIZE, *, hide_graphs: bool = False
) -> np.ndarray:
    """Return the figure of `save_overlay` as (height, width, 3) RGB bytes.

    Args:
        image: The background; None gives black.
        graphs: The graphs by title.
        max_size: Maximum number of pixels along a side of each graph's view.
        hide_graphs: Omit the edges and nodes, and draw everything else at the same position.
    """
    from graphdet.visualization.rendering import render_pixels

    return render_pixels(build_layout(OverlayScene(image, graphs), max_size, hide_graphs))
