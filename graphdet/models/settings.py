"""A detector's `test_cfg`: the settings that prepare its input, and turn its outputs into a graph.

Each detector class has a frozen dataclass of them. To add a setting, add a field with a default: checkpoints store
it, calls can override it, and it is tuned on the validation images if it lists `alternatives`.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from numbers import Real
from typing import Any, Self

from graphdet.errors import InputError, suggest_close_match
from graphdet.graph.units import parse_unit
from graphdet.io.channels import ChannelChoice
from graphdet.preprocessing.normalization import DEFAULT_NORMALIZATION, build_normalization
from graphdet.preprocessing.resampling import convert_spacing

_MAX_LOG_ODDS = 20


def probability_field(default: float, alternatives: tuple[float, ...] = ()) -> Any:
    """Declare a setting that lies from 0 to 1, and the other values that tuning tries."""
    return field(default=default, metadata={"maximum": 1, "alternatives": alternatives})


def pixel_field(default: float, alternatives: tuple[float, ...] = ()) -> Any:
    """Declare a setting that is a length or a count of pixels, and the other values that tuning tries."""
    return field(default=default, metadata={"maximum": math.inf, "alternatives": alternatives})


@dataclass(frozen=True)
class DetectorSettings:
    """The settings that every detector has.

    Attributes:
        radii: Whether predicted edges have a radius. Training turns this off if the labels have none.
        spacing: The pixel size of the training images along each axis, to which prediction resamples.
        unit: The unit of `spacing`, if the training images declare one.
        preprocessing: The config of the registered intensity normalization that training and inference apply.
        channel: The channels that training read, which inference then takes from an image that has several.
        flips: test-time augmentation; average the predictions for all mirror images of each window.
        canonical_orientation: Mirror each image into one standard orientation first, so that its graph does not
            depend on the direction of its axes. This suits only a model that was trained with random flips.
        class_smoothing: About the length, in pixels, that a part of a vessel needs to get a class of its own. With 0,
            each edge is classified alone.
        balance_classes: Shift each image's class logits to a mean of 0 over its length. This removes the bias of an
            unfamiliar camera, and suits only classes that are about equally common in every image.
        crossing_penalty: The log-odds against two crossing vessels having the same class. In a retina, arteries cross
            only veins.
        split_crossings: Disconnect edges of different classes where they meet in a 2D image. It is initially on for
            the classes "artery" and "vein".
        confidence_weights: The coefficients of `graphdet.inference.confidence`; None gives images no confidence.
        min_confidence: An image with a lower confidence is flagged.
    """

    radii: bool = True
    spacing: tuple[float, ...] | None = None
    unit: str | None = None
    preprocessing: Mapping[str, Any] = field(default_factory=DEFAULT_NORMALIZATION.copy)
    channel: ChannelChoice = None
    flips: bool = False
    canonical_orientation: bool = False
    class_smoothing: float = pixel_field(100)
    balance_classes: bool = False
    crossing_penalty: float = field(default=0.0, metadata={"maximum": _MAX_LOG_ODDS})
    split_crossings: bool = False
    confidence_weights: tuple[float, ...] | None = None
    min_confidence: float = probability_field(0.5)

    def __post_init__(self) -> None:
        for setting in fields(self):
            if "maximum" in setting.metadata:
                _validate_range(setting.name, getattr(self, setting.name), setting.metadata["maximum"])
        for name in ("radii", "flips", "canonical_orientation", "balance_classes", "split_crossings"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"the setting '{name}' must be True or False; got {getattr(self, name)!r}.")
        if self.preprocessing != DEFAULT_NORMALIZATION:
            build_normalization(self.preprocessing)  # rejects a bad config before any image is read
        object.__setattr__(self, "preprocessing", dict(self.preprocessing or DEFAULT_NORMALIZATION))
        for name in ("spacing", "confidence_weights"):
            if (values := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(map(float, values)))
        object.__setattr__(self, "unit", parse_unit(self.unit))

    def spacing_in(self, unit: str | None) -> tuple[float, ...] | None:
        """Return `spacing` in an image's `unit`. If either unit is unknown, the two are assumed equal."""
        return convert_spacing(self.spacing, self.unit, unit)

    @classmethod
    def names(cls) -> list[str]:
        """List the names of the settings."""
        return [setting.name for setting in fields(cls)]

    @classmethod
    def choices(cls) -> dict[str, tuple[float, ...]]:
        """Map each setting that is tuned to the values to try, its default first."""
        tuned: list[Any] = [setting for setting in fields(cls) if setting.metadata.get("alternatives")]
        return {setting.name: (setting.default, *setting.metadata["alternatives"]) for setting in tuned}

    def updated(self, changes: Mapping[str, Any] | None) -> Self:
        """Make a copy with some settings changed.

        Args:
            changes: New values by name. The text "inf" stands for infinity, as in `to_record`.

        Raises:
            InputError: For a value out of range, or a setting that this detector does not have.
        """
        changes = {name: math.inf if value == "inf" else value for name, value in (changes or {}).items()}
        if unknown := changes.keys() - self.names():
            raise InputError(
                f"this model has no setting '{min(unknown)}'. {suggest_close_match(min(unknown), self.names())}"
            )
        return replace(self, **changes)

    def to_record(self) -> dict[str, Any]:
        """Return the settings as built-in types for JSON, with "inf" for infinity."""
        return {name: "inf" if value == math.inf else value for name, value in asdict(self).items()}


@dataclass(frozen=True)
class ScoredSettings(DetectorSettings):
    """The settings of a detector that scores its edges.

    Attributes:
        graph_threshold: The minimum score of an edge in a predicted graph. mAP ranks the lower-scoring candidates too.
    """

    graph_threshold: float = probability_field(0.5)


def _validate_range(name: str, value: Any, maximum: float) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= maximum:
        allowed = ">= 0" if maximum == math.inf else f"from 0 to {maximum}"
        raise InputError(f"the setting '{name}' must be a number {allowed}; got {value!r}.")
