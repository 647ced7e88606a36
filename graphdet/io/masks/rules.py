"""Deriving the rule that maps a mask's pixels to foreground and labels, from a sample and the user's options."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphdet.errors import InputError, format_option
from graphdet.io.image import Image
from graphdet.io.masks.levels import (
    Histogram,
    Threshold,
    find_fixed_threshold,
    find_threshold,
    is_soft,
    make_photograph_error,
)
from graphdet.io.masks.polarity import forms_network, has_frame, resolve_polarity
from graphdet.io.masks.values import BLACK, WHITE, choose_decoder, name_colours, pack_colours, unpack_colours

LabelChoice = int | str | Sequence[int | str] | None
PixelFunction = Callable[[np.ndarray], np.ndarray]

_MIN_COLOUR_FRACTION = 0.1  # of a blurred mask's foreground; a rarer colour is a compression artifact
_MAX_LISTED_LABELS = 20
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601


class MaskOptions(NamedTuple):
    """The options that select a mask's foreground; see `open_mask`."""

    threshold: float | None = None
    invert: bool | None = None
    label: LabelChoice = None
    infer_background: bool = True
    group_invert: bool | None = None


class MaskRule(NamedTuple):
    """Functions of channels-last pixels, and the names and stored values of the labels; see `Mask`."""

    foreground: PixelFunction
    labels: PixelFunction
    names: dict[int, str]
    stored_values: dict[int, int]


@dataclass
class RuleBuilder:
    """Derives a `MaskRule`.

    Attributes:
        sample: Complete rows of the mask, channels last, without missing pixels.
        image: The mask.
        options: The user's options.
        name: The mask's name, for errors.
        warnings: A message for each decision of `build` that the user should check.
        inferred_invert: The polarity, if `build` had to infer it.
        is_soft: Whether `build` found blurred edges or probabilities.
    """

    sample: np.ndarray
    image: Image
    options: MaskOptions
    name: str
    warnings: list[str] = field(default_factory=list)
    inferred_invert: bool | None = None
    is_soft: bool = False

    def __post_init__(self) -> None:
        self._decoder = choose_decoder(self.sample, self.image)
        self._values = self._decoder.decode(self.sample)
        self._histogram = Histogram.from_values(self._values)

    def build(self) -> MaskRule:
        """Derive the rule."""
        if self.options.threshold is not None:
            return self._build_thresholded(Threshold(self.options.threshold, bool(self.options.invert)))
        self.is_soft = self._decoder.encoding != "class" and is_soft(self._values, self._histogram)
        if not self.is_soft:
            rule = self._build_hard()
        else:
            rule = self._build_blurred_colours() if self._decoder.encoding == "colour" else self._build_soft()
        may_be_figure = self.options.infer_background and self.options.label is None and not self._is_label_map
        if may_be_figure and self._values.ndim == 2 and has_frame(rule.foreground(self.sample)):
            raise InputError(
                "the mask has a solid frame, which would be traced as a vessel; crop the frame, "
                f"or give {format_option('threshold')} to keep it."
            )
        return rule

    @property
    def _is_label_map(self) -> bool:
        """Whether 0 is the background by convention, as in a 0/1 mask."""
        if self._decoder.encoding != "grey":
            return self._decoder.first_class == 1
        levels = self._histogram.levels
        return self._histogram.has_small_integers and bool(levels.any()) and (0 in levels or len(levels) == 1)

    def _resolve_invert(self, is_bright: np.ndarray) -> bool:
        if self.options.invert is not None or not self.options.infer_background:
            return bool(self.options.invert)
        self.inferred_invert = resolve_polarity(is_bright, self.options.group_invert, self.name)
        return self.inferred_invert

    def _build_thresholded(self, threshold: Threshold) -> MaskRule:
        """Apply `threshold` to the strongest channel, other than the background of a one-hot mask."""
        decoder = self._decoder
        if decoder.encoding == "grey":
            return _make_binary_rule(lambda pixels: threshold(pixels[..., 0]))
        skipped = [int(self._histogram.mode)] if decoder.encoding == "class" and not decoder.first_class else []
        return _make_binary_rule(lambda pixels: threshold(np.delete(pixels, skipped, -1).max(-1)))

    def _build_soft(self) -> MaskRule:
        if self.options.label is not None:
            raise InputError(
                f"the mask has probabilities or blurred edges, not labels; omit {format_option('label')}, "
                "or save the labels in a lossless format such as PNG."
            )
        midpoint = find_fixed_threshold(self._histogram)
        if midpoint is None:
            midpoint = self._histogram.levels[[0, -1]].mean(dtype=float)
            # This refuses a photograph, for which an error about polarity would be misleading.
            find_threshold(self._histogram, bool((self._values > midpoint).mean() > 0.5), [])
        threshold = find_threshold(self._histogram, self._resolve_invert(self._values > midpoint), self.warnings)
        return _make_binary_rule(lambda pixels: threshold(pixels[..., 0]))

    def _build_hard(self) -> MaskRule:
        decode, levels = self._decoder.decode, self._histogram.levels
        numbers, names = self._name_labels()
        if self.options.label is not None:
            background, selected = None, _select_levels(self.options.label, numbers, names)
        else:
            background = self._find_background()
            selected = [level for level in numbers if level != background]

        def find_foreground(pixels: np.ndarray) -> np.ndarray:
            # Comparing with the background also includes the labels that the sample missed.
            return np.isin(decode(pixels), selected) if background is None else decode(pixels) != background

        if not selected:
            return _make_binary_rule(find_foreground)
        if len(selected) == 1:
            return _make_binary_rule(find_foreground, names[selected[0]], numbers[selected[0]])
        unused_number = max(numbers.values()) + 1  # for a label 0 in the foreground
        numbers = {level: number or unused_number for level, number in numbers.items()}
        lookup_table = np.array(list(numbers.values()))
        is_identity = all(numbers[level] == level for level in selected)

        def find_labels(pixels: np.ndarray) -> np.ndarray:
            labels = decode(pixels)
            if not is_identity:
                labels = lookup_table.take(np.searchsorted(levels, labels), mode="clip")
            return np.where(find_foreground(pixels), labels.astype(np.int64) if labels.dtype.kind == "f" else labels, 0)

        label_names = {numbers[level]: names[level] for level in selected}
        return MaskRule(find_foreground, find_labels, label_names, {number: number for number in label_names})

    def _find_background(self) -> float:
        """Return the level of a hard mask's background."""
        levels, fractions = self._histogram
        is_colour = self._decoder.encoding == "colour"
        ranked = (levels[np.argsort(unpack_colours(levels) @ _LUMA_WEIGHTS)] if is_colour else levels).tolist()
        darkest, brightest = (0 if 0 in ranked else ranked[0]), ranked[-1]
        if len(ranked) == 1:
            darkest, brightest = 0, brightest or 1
        if not self.options.infer_background and not self.options.invert:
            if is_colour and BLACK not in ranked and len(ranked) > 1 and brightest == WHITE:
                return WHITE
            return 0 if self._decoder.encoding == "grey" and ranked[0] >= 0 else darkest
        is_on_black = is_colour and BLACK in ranked and WHITE not in ranked
        is_on_colour = is_colour and BLACK not in ranked and (len(ranked) > 2 or self._histogram.mode == WHITE)
        if self._is_label_map or is_on_black:
            background = brightest if self.options.invert else 0
        elif is_on_colour and self.options.invert is None:
            background = self._histogram.mode
        else:
            background = brightest if self._resolve_invert(self._values == brightest) else darkest

        foreground_fraction = fractions[levels != background].sum()
        is_dense = foreground_fraction > 0.5 and self.options.invert is None
        if is_dense and (len(ranked) != 2 or forms_network(self._values == background)):
            self.warnings.append(
                f"{foreground_fraction:.0%} of the mask is foreground; if that is wrong, "
                f"give {format_option('invert', True)} or {format_option('label')}."
            )
        return background

    def _name_labels(self) -> tuple[dict[float, int], dict[float, str]]:
        """Return the label number and the label name of each level of a hard mask."""
        levels = self._histogram.levels.tolist()
        if self._decoder.encoding == "colour":
            palette = [] if self.image.palette is None else pack_colours(self.image.palette).tolist()
            numbers = {level: palette.index(level) if level in palette else level for level in levels}
            return numbers, name_colours(levels)
        if any(level != int(level) for level in levels):
            return {level: rank for rank, level in enumerate(levels)}, {level: f"{level:g}" for level in levels}
        channel_names = dict(enumerate(self.image.stains or (), self._decoder.first_class))
        names = {level: channel_names.get(level) or str(int(level)) for level in levels}
        return {level: int(level) for level in levels}, names

    def _build_blurred_colours(self) -> MaskRule:
        """Threshold the distance from the background colour, and label each pixel with the nearest pure colour."""
        decode = self._decoder.decode
        background = unpack_colours(int(self._histogram.mode))

        def compute_offsets(colours: np.ndarray) -> np.ndarray:
            return abs(unpack_colours(colours) - background)

        def snap_to_pure_colours(colours: np.ndarray) -> np.ndarray:
            offsets = compute_offsets(colours)
            differs = 2 * offsets > offsets.max(-1, keepdims=True)
            return pack_colours(differs ^ (background > 127), 1)

        distances = compute_offsets(self._values).max(-1)
        threshold = find_threshold(Histogram.from_values(distances), False, self.warnings)
        if threshold(distances).mean() > 0.5:  # such as a fundus photograph in its black surround
            raise make_photograph_error()
        pure = Histogram.from_values(snap_to_pure_colours(self._values[threshold(distances)]))
        names = name_colours(pure.levels[pure.fractions > _MIN_COLOUR_FRACTION].tolist())
        numbers = {colour: int(colour) or WHITE + 1 for colour in names}  # 0 is reserved for the background
        selected = list(names) if self.options.label is None else _select_levels(self.options.label, numbers, names)

        def find_foreground(pixels: np.ndarray) -> np.ndarray:
            colours = decode(pixels)
            foreground = threshold(compute_offsets(colours).max(-1))
            if len(selected) < len(names):
                foreground &= np.isin(snap_to_pure_colours(colours), selected)
            return foreground

        def find_labels(pixels: np.ndarray) -> np.ndarray:
            colours = snap_to_pure_colours(decode(pixels))
            colours = np.where(np.isin(colours, selected), colours, selected[0])
            return np.where(find_foreground(pixels), np.where(colours, colours, WHITE + 1), 0)

        if len(selected) <= 1:
            return _make_binary_rule(find_foreground, next((names[colour] for colour in selected), "1"))
        label_names = {numbers[colour]: names[colour] for colour in selected}
        return MaskRule(find_foreground, find_labels, label_names, {number: number for number in label_names})


def _make_binary_rule(find_foreground: PixelFunction, name: str = "1", stored_value: int = 1) -> MaskRule:
    """Create the rule of a mask with one label, which gets the number 1."""
    return MaskRule(
        find_foreground, lambda pixels: find_foreground(pixels).view(np.uint8), {1: name}, {1: stored_value}
    )


def _select_levels(
    label: int | str | Sequence[int | str], numbers: Mapping[float, int], names: Mapping[float, str]
) -> list[float]:
    """Return the levels whose number or name is in `label`."""
    levels = {str(number): level for level, number in numbers.items()}
    levels |= {name.casefold(): level for level, name in names.items()}
    requested = parse_label_choice(label)
    for name in requested:
        if name not in levels:
            listed = ", ".join(list(names.values())[:_MAX_LISTED_LABELS]) + ", ..." * (len(names) > _MAX_LISTED_LABELS)
            raise InputError(f"the mask has no label '{name}'; set {format_option('label')} to one of {listed}.")
    return sorted({levels[name] for name in requested})


def parse_label_choice(label: int | str | Sequence[int | str]) -> list[str]:
    """Split a number, a name, or a list or comma-separated string of them, into case-folded names."""
    items = [label] if isinstance(label, str) or not isinstance(label, Sequence) else label
    return [name.strip().casefold() for item in items for name in str(item).split(",")]
