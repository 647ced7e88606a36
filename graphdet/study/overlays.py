"""The overlays of the report, as data URLs."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image

from graphdet.errors import wrap_read_errors
from graphdet.graph.measure import MeasuredGraph
from graphdet.graph.measure.regions import OUTSIDE
from graphdet.io import read_image
from graphdet.io.graphs import get_graph_name
from graphdet.io.images import MAX_EAGER_VALUES
from graphdet.study.cases import StudyCase
from graphdet.visualization import draw_overlay
from graphdet.visualization.page import encode_jpeg_url

_JPEG_QUALITY = 80
_MIN_OVERLAY_SIZE = 400
_MAX_OVERLAY_SIZE = 4096
_MAX_REPORT_PIXELS = 250_000_000  # over all overlays, which keeps the page near 100 MB
_MTIME_TOLERANCE_SECONDS = 5  # the files of a copied directory are written in any order


class ReportOverlay(NamedTuple):
    """Two aligned JPEG images, between which the report switches."""

    with_graph: str
    without_graph: str | None  # None if the case has no image


def choose_overlay_size(case_count: int) -> int:
    """Return the maximum size of an overlay in pixels, which falls in a large study so that browsers open the page."""
    return max(_MIN_OVERLAY_SIZE, min(_MAX_OVERLAY_SIZE, math.isqrt(_MAX_REPORT_PIXELS // case_count)))


def render_overlay(case: StudyCase, network: MeasuredGraph, size: int, is_as_saved: bool) -> ReportOverlay:
    """Draw the measured graph, after filters and within regions, over the image of the case.

    Args:
        case: The name, file and image of the graph.
        network: The graph that was measured.
        size: The maximum size of the view in pixels.
        is_as_saved: Whether the graph was measured unchanged. If so, and the case has no image, the overlay that
            `predict` saved beside the graph is used.
    """
    if case.image is None and is_as_saved and (path := _find_saved_overlay(case)):
        with wrap_read_errors(path, "image"), PIL.Image.open(path) as saved_overlay:
            saved_overlay.thumbnail((size, size))
            return ReportOverlay(encode_jpeg_url(np.asarray(saved_overlay.convert("RGB")), _JPEG_QUALITY), None)
    image = None if case.image is None else read_image(case.image, lazy_above=MAX_EAGER_VALUES)
    graphs = {case.name: network.graph.select_edges(network.edge_region != OUTSIDE).without_isolated_nodes()}
    with_graph = encode_jpeg_url(draw_overlay(image, graphs, size), _JPEG_QUALITY)
    if image is None:
        return ReportOverlay(with_graph, None)
    return ReportOverlay(
        with_graph, encode_jpeg_url(draw_overlay(image, graphs, size, hide_graphs=True), _JPEG_QUALITY)
    )


def _find_saved_overlay(case: StudyCase) -> Path | None:
    """Return the overlay beside the graph's file, unless the graph is newer."""
    path = case.path.with_name(f"{get_graph_name(case.path)}.overlay.png")
    if not isinstance(case.graph, Path) or not path.is_file():
        return None
    return path if path.stat().st_mtime >= case.graph.stat().st_mtime - _MTIME_TOLERANCE_SECONDS else None
