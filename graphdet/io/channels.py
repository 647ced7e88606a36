"""Selecting an image's channels by index or name."""

from collections.abc import Sequence

from graphdet.errors import InputError, format_option

ChannelChoice = int | str | Sequence[int | str] | None

RGB_NAMES = ("red", "green", "blue")

_ALL_CHANNELS = "all"
_MAX_LISTED_CHANNELS = 12
_MIN_WAVELENGTH_DIGITS = 3  # "488" may be part of a name, but "2" does not select "CD2"


def format_channels(names: Sequence[str]) -> str:
    """Format channel `names` for a message, such as `2 channels (0: CD31, 1: DAPI)`."""
    entries = [f"{index}: {name}" if name else str(index) for index, name in enumerate(names)]
    if len(entries) > _MAX_LISTED_CHANNELS:
        entries[_MAX_LISTED_CHANNELS // 2 : -1] = ["..."]
    return f"{len(names)} channel{'s' * (len(names) > 1)} ({', '.join(entries)})"


def suggest_axes(names: Sequence[str]) -> str:
    """Return a sentence that says how to read unnamed channels as slices, or "" if the channels have `names`."""
    return "" if any(names) else f" If they are the slices of a volume, give {format_option('axes', 'ZYX')}."


def name_color_channels(channel_count: int) -> list[str]:
    """Return the names of the channels of one image: red, green and blue if there are at least three."""
    colors = RGB_NAMES if channel_count >= len(RGB_NAMES) else ()
    return [*colors, *[""] * (channel_count - len(colors))]


def split_choice(choice: int | str | Sequence[int | str], names: Sequence[str]) -> list[str]:
    """Split a list or a comma-separated `choice` into case-folded items. One of the `names` may contain commas."""
    if isinstance(choice, str):
        items = [choice] if choice in names else choice.split(",")
    else:
        items = list(map(str, choice)) if isinstance(choice, Sequence) else [str(choice)]
    return [item.strip().casefold() for item in items]


def normalize_choice(choice: ChannelChoice) -> ChannelChoice:
    """Return one form for equal choices, as a provenance needs: "1" and [1] give 1, and "0,1" gives [0, 1]."""
    if choice is None:
        return None
    items = split_choice(choice, ())
    if not all(map(str.isdecimal, items)):
        return choice
    indices = list(map(int, items))
    return indices[0] if len(indices) == 1 else indices


def find_channel_indices(choice: int | str | Sequence[int | str], names: Sequence[str], total: int) -> list[int]:
    """Resolve a user's choice of channels to indices along the channel axis.

    Args:
        choice: An index, or a name or substring of one in any letter case; several, in a list or separated by
            commas; or "all".
        names: The channel names, with "" for an unnamed channel.
        total: The length of the channel axis. It is three times `len(names)` if each channel is an RGB image.
    """
    items = split_choice(choice, names)
    if items == [_ALL_CHANNELS]:
        return list(range(total))
    samples = total // len(names)
    return [_find_channel_index(item, names) * samples + sample for item in items for sample in range(samples)]


def _find_channel_index(item: str, names: Sequence[str]) -> int:
    if item.isdecimal() and int(item) < len(names):
        return int(item)
    folded_names = [name.strip().casefold() for name in names]
    matches = [index for index, name in enumerate(folded_names) if name == item]
    if not matches and len(item) >= (_MIN_WAVELENGTH_DIGITS if item.isdecimal() else 1):
        matches = [index for index, name in enumerate(folded_names) if item in name]
    if len(matches) != 1:
        problem = "several channels match" if matches else "the image has no channel"
        raise InputError(f"{problem} '{item}'; set {format_option('channel')} to one of its {format_channels(names)}.")
    return matches[0]
