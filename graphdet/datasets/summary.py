"""What a dataset's images and labels say about the model that learns from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from graphdet.errors import InputError
from graphdet.graph import Graph, Grid
from graphdet.graph.attributes import MAX_CLASS_COUNT
from graphdet.io.channels import ChannelChoice
from graphdet.preprocessing.resampling import make_isotropic_spacing
from graphdet.structures.classes import Classes, list_labels

# By the number of axes, in pixels: a thicker vessel nearly fills a patch, and is found better in a smaller copy of its
# image. Elsewhere such copies do harm: a network that has not learned at their scale takes a mesh for one vessel.
THICK_RADIUS = {2: 28.0, 3: 14.0}
COARSE_LEVELS = 2
MIN_BEND_FRACTION = 0.05  # as a fraction of all nodes; labels with fewer join their junctions by straight edges


@dataclass(frozen=True)
class DataSummary:
    """A dataset offers this as its `summary`, from which training derives the detector's settings.

    Attributes:
        node_count: The number of nodes in the ground truth.
        bend_count: The number of those that have exactly two edges.
        has_radii: Whether any label has radii.
        grids: The grids of the images that the model is meant for.
        has_thick_vessels: Whether any label's radius exceeds `THICK_RADIUS`.
        channel: The channels that are read from those images, or None for all.
        labels: The distinct values of the edges' `label`.
        declared_classes: The classes in the dataset's `metainfo`, if it has any.
    """

    node_count: int = 0
    bend_count: int = 0
    has_radii: bool = False
    grids: tuple[Grid, ...] = ()
    has_thick_vessels: bool = False
    channel: ChannelChoice = None
    labels: frozenset = frozenset()
    declared_classes: Classes = ()

    @classmethod
    def from_image(cls, grid: Grid, label: Graph) -> Self:
        """Summarise one image, given by its `grid`, and its `label`."""
        has_radii = label.radius is not None and len(label.edges) > 0
        max_radius = 0.0 if label.pixel_radius is None else float(label.pixel_radius.max(initial=0))
        has_thick_vessels = max_radius > THICK_RADIUS[label.spatial_dims]
        bend_count = int((label.degrees == 2).sum())
        return cls(len(label.nodes), bend_count, has_radii, (grid,), has_thick_vessels, labels=list_labels(label))

    @classmethod
    def combine(cls, summaries: Iterable[Self]) -> Self:
        """Summarise several images or datasets together."""
        parts = list(summaries)
        return cls(
            node_count=sum(part.node_count for part in parts),
            bend_count=sum(part.bend_count for part in parts),
            has_radii=any(part.has_radii for part in parts),
            grids=tuple(grid for part in parts for grid in part.grids),
            has_thick_vessels=any(part.has_thick_vessels for part in parts),
            labels=frozenset().union(*(part.labels for part in parts)),
            declared_classes=next((part.declared_classes for part in parts if part.declared_classes), ()),
        )

    @property
    def classes(self) -> Classes:
        """The classes to learn: the declared ones, or else the labels if there are 2 to `MAX_CLASS_COUNT` of them."""
        if self.declared_classes or not 2 <= len(self.labels) <= MAX_CLASS_COUNT:
            return self.declared_classes
        if len(set(map(type, self.labels))) > 1:
            raise InputError(
                f"the edge labels mix numbers and names {sorted(self.labels, key=str)}; list the classes "
                "in order, as in train_dataloader.dataset.metainfo=dict(classes=('artery', 'vein'))."
            )
        return tuple(sorted(self.labels))

    def derive_settings(self) -> dict[str, Any]:
        """Return the values of a detector's `test_cfg` that follow from the data."""
        settings = self._derive_resolution()
        if self.channel is not None:
            settings["channel"] = self.channel
        if self.node_count:
            settings["radii"] = self.has_radii
        if self.has_thick_vessels:
            settings["coarse_levels"] = COARSE_LEVELS
        if self.bend_count < MIN_BEND_FRACTION * self.node_count:
            settings["tolerance"] = np.inf
        return settings

    def _derive_resolution(self) -> dict[str, Any]:
        """Return the median spacing, made isotropic, if every image has one. Formats write all ones for no spacing."""
        if not self.grids or any(grid.spacing is None or set(grid.spacing) == {1} for grid in self.grids):
            return {}
        # A spacing without a unit cannot be compared with one that has a unit, and is ignored.
        grids = [grid for grid in self.grids if grid.unit is not None] or list(self.grids)
        unit = grids[0].unit
        spacings: list[Any] = [grid.spacing if unit is None else grid.in_unit(unit).spacing for grid in grids]
        return {"spacing": list(make_isotropic_spacing(np.median(spacings, 0).tolist())), "unit": unit}
