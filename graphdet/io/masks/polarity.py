"""Deciding whether the bright or the dark pixels of a mask are its foreground."""

import numpy as np

from graphdet.errors import InputError, format_option, is_command_line

_MAX_DRAWING_FRACTION = 1 / 3  # of the pixels that a dark drawing on white may cover
_MIN_NETWORK_OUTLINE_FRACTION = 0.25  # of the total outline that belongs to the largest component


class PolarityError(InputError):
    """The pixels of a mask do not determine its foreground, so the user must set `invert`."""


def classify_polarity(is_bright: np.ndarray) -> bool | None:
    """Return whether the foreground of a mask is dark, judging by the boolean array `is_bright`; None if ambiguous."""
    dark_fraction = 1 - is_bright.mean()
    if dark_fraction >= 0.5:
        return False
    is_dark_network = forms_network(~is_bright)
    if dark_fraction < _MAX_DRAWING_FRACTION:
        return True if is_dark_network else None
    return False if forms_network(is_bright) and not is_dark_network else None


def resolve_polarity(is_bright: np.ndarray, group_invert: bool | None, name: str) -> bool:
    """Return whether the foreground of a mask is dark.

    Args:
        is_bright: The bright pixels of a sample of the mask.
        group_invert: The polarity of the mask's directory or dataset, if that is known.
        name: The mask's name, for errors.

    Raises:
        PolarityError: If the polarity is ambiguous, or is clearly the opposite of `group_invert`.
    """
    no_invert = "--no-invert" if is_command_line() else format_option("invert", False)
    fix = f"give {format_option('invert', True)} if the vessels are dark, or {no_invert} if they are bright"
    if group_invert is None:
        if (invert := classify_polarity(is_bright)) is None:
            problem = f"{is_bright.mean():.0%} of the image is bright, so the foreground is ambiguous"
            raise PolarityError(f"{name}: {problem}; {fix}.")
        return invert
    is_background = is_bright == group_invert
    if is_background.mean() < _MAX_DRAWING_FRACTION and forms_network(is_background):
        problem = f"the mask seems to have {'bright' if group_invert else 'dark'} vessels, unlike the other masks"
        raise PolarityError(f"{name}: {problem}; save all with one polarity, or {fix}.")
    return group_invert


def has_frame(foreground: np.ndarray) -> bool:
    """Return whether the `foreground` of a 2D sample includes a solid frame, such as the margin of a figure."""
    # A sample of rows may lack the last one.
    if foreground.ndim != 2 or not (foreground[0].all() and foreground[:, [0, -1]].all()) or foreground.all():
        return False
    rows, columns = (np.flatnonzero(~foreground.all(axis)) for axis in (1, 0))
    inner = foreground[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return bool(inner.any()) and all(part.mean() < 0.5 for part in (inner, *inner[[0, -1]], *inner.T[[0, -1]]))


def forms_network(selected: np.ndarray) -> bool:
    """Return whether one 2D component has an outline longer than the image's perimeter, and much of all outline."""
    if selected.ndim != 2:  # in a volume, the background is as connected as the vessels
        return False
    from scipy import ndimage

    components = ndimage.label(selected, np.ones((3, 3)))[0]
    neighbours = [(components[:-1], components[1:]), (components[:, :-1], components[:, 1:])]
    outline = np.concatenate([np.maximum(first, second)[first != second] for first, second in neighbours])
    longest = np.bincount(outline, minlength=1).max()
    return bool(longest > max(2 * sum(selected.shape), _MIN_NETWORK_OUTLINE_FRACTION * len(outline)))
