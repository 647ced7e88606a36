"""The options of evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphdet.errors import InputError, format_option, suggest_close_match

METRICS = ("detection", "smd", "topo", "apls", "centreline", "junction", "betti", "edge_radius", "adaptive", "class")
DEFAULT_CENTRELINE_TOLERANCE = 3.0  # pixels
DEFAULT_JUNCTION_TOLERANCE = 5.0


@dataclass(frozen=True)
class Settings:
    """The metrics to compute, and their tolerances.

    On a map with a known ground resolution, all lengths but `patch_size` are in metres, and the default patch is 128 m
    wide. For world coordinates without an image, such as two SWC files, no pixel size is known: `centreline_tolerance`
    is then required, both tolerances are in the unit of the coordinates, and a pixel is a third of the former.

    Attributes:
        metrics: The names from `METRICS` to compute.
        patch_size: The patch size in pixels, which scales the boxes of mAP, the unit of SMD and the defaults of TOPO.
            The default is 128² or 64³.
        max_detections: The maximum number of detections for each patch that the ground truth covers. By default, all
            detections count.
        per_image_ap: Whether to average the images' APs, as the cross-domain paper does, instead of pooling detections.
        topo_step: The distance between the sample points of TOPO. This length and the next three are in the unit of
            the ground truth's spacing.
        topo_tolerance: The maximum distance between two matched sample points.
        topo_radius: The maximum path length from a seed.
        apls_metre: The length that APLS treats as one metre.
        centreline_tolerance: The maximum distance between matched centrelines, in pixels; 3 by default.
        junction_tolerance: The maximum distance between matched junctions, in pixels; 5 by default.
        check_frame: Whether to reject a prediction that is evidently in another unit or coordinate frame than its
            ground truth. `score_image` skips this check if it is given a model's candidates.
        class_names: The names of the class numbers 1, 2, and so on. Other numbers are then not scored. They are needed
            to compare numbered with named classes.
    """

    metrics: Sequence[str] = METRICS
    patch_size: Sequence[int] | None = None
    max_detections: int | None = None
    per_image_ap: bool = False
    topo_step: float | None = None
    topo_tolerance: float | None = None
    topo_radius: float | None = None
    apls_metre: float | None = None
    centreline_tolerance: float | None = None
    junction_tolerance: float | None = None
    check_frame: bool = True
    class_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name in self.metrics:
            if name not in METRICS:
                raise InputError(f"'{name}' is not a metric. {suggest_close_match(name, METRICS)}")
        for name, value in vars(self).items():
            is_size = name not in ("metrics", "per_image_ap", "check_frame", "class_names") and value is not None
            if is_size and not 0 < np.min(value) < np.inf:
                raise InputError(f"{format_option(name)} must be a positive number; got {value}.")
        if isinstance(self.class_names, str):
            raise InputError(f"`class_names` must be a list of names; got the string {self.class_names!r}.")

    @property
    def needs_pixel_size(self) -> bool:
        """Whether any of `metrics` depends on a length that is given in pixels."""
        independent = {
            "betti": True,
            "apls": self.apls_metre is not None,
            "topo": None not in (self.topo_step, self.topo_tolerance, self.topo_radius),
        }
        return not all(independent.get(name) for name in self.metrics)
