"""Matching images, graphs, masks and table rows by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from graphdet.io.graphs import GRAPH_SUFFIXES
from graphdet.io.images import get_image_suffixes
from graphdet.io.suffixes import get_base_name

_MAX_DIRECTORY_DEPTH = 3
_ROLE = "masks?|rois?|regions?|atlas|labels?|class|classes|seg|segmentation|graph|pred|prediction|nodes|vertices"
_DATASET_SUFFIX = "gt|1stho|manual1|training|test"  # as in CHASE_DB1 and DRIVE
_ROLE_AFFIX = re.compile(f"^({_ROLE})_|_({_ROLE}|{_DATASET_SUFFIX})$")
# SpaceNet names one tile's files differently, as `AOI_2_Vegas_img7` and `SN3_roads_train_AOI_2_Vegas_PS-RGB_img7`.
_SPACENET_AREA = re.compile(r"aoi_\d+")
_SPACENET_TILE = re.compile(r"(?<=_)(?:img|chip)\d+$")


def match_names(paths: Mapping[str, Path | None], entries: Sequence[str]) -> dict[str, int]:
    """Match names to entries, one to one.

    Equal names match first. The rest match without regard to letter case, separators, leading zeros and affixes such
    as `_mask`, or by their SpaceNet tile, provided that the match is unique.

    Args:
        paths: The path of each name, if it has one. Its directories distinguish files of the same name.
        entries: Names, file names, paths or table cells.

    Returns:
        The index in `entries` for each name that has a match.
    """
    name_keys = [[name, name.casefold(), *_list_keys(str(path or name))] for name, path in paths.items()]
    entry_keys = [[_split_path(entry)[-1], _flatten_path(entry), *_list_keys(entry)] for entry in entries]
    _append_spacenet_keys([*name_keys, *entry_keys])
    matches: dict[str, int] = {}
    for requested, available in zip(zip(*name_keys), zip(*entry_keys)):
        requested_counts, available_counts = Counter(requested), Counter(available)
        used = set(matches.values())
        unused = {key: index for index, key in enumerate(available) if available_counts[key] == 1 and index not in used}
        for name, key in zip(paths, requested):
            if name not in matches and requested_counts[key] == 1 and key in unused:
                matches[name] = unused[key]
    return matches


def match_items[Item](names: Iterable[str], items: Mapping[str, Item]) -> dict[str, Item]:
    """Return the item that `match_names` assigns to each of `names`, for those that have one."""
    values = list(items.values())
    return {name: values[index] for name, index in match_names(dict.fromkeys(names), list(items)).items()}


def _list_keys(path: str) -> list[str]:
    """List increasingly loose forms of `path`: with several directories, with none, and with normalized spelling."""
    components = [component.casefold() for component in _split_path(path)]
    with_directories = ["/".join(components[-depth - 1 :]) for depth in range(_MAX_DIRECTORY_DEPTH, -1, -1)]
    normalized = re.sub(r"[\s_.-]+", "_", components[-1])
    normalized = re.sub(r"(?<![^_a-z])0+(?=\d)", "", normalized)  # spreadsheets turn 007 into 7
    return [*with_directories, normalized, _ROLE_AFFIX.sub("", normalized)]


def _append_spacenet_keys(key_lists: list[list[str]]) -> None:
    """Append a key of area and tile to each list, or of the tile alone if a name omits its area."""
    tiles = [(_SPACENET_TILE.search(keys[-1]), _SPACENET_AREA.search(keys[-1])) for keys in key_lists]
    has_area = [area is not None for tile, area in tiles if tile]
    is_spacenet, is_area_known = any(has_area), all(has_area)
    for keys, (tile, area) in zip(key_lists, tiles):
        prefix = area[0] if area and is_area_known else ""
        keys.append(f"{prefix}/{tile[0]}" if tile and is_spacenet else keys[-1])


def _split_path(path: str) -> list[str]:
    """Split `path` into its directories and its name, without the extension of an image or graph."""
    *directories, name = re.split(r"[/\\]+", unicodedata.normalize("NFC", path.strip().rstrip("/\\")))
    has_extension = name.lower().endswith((*get_image_suffixes(), *GRAPH_SUFFIXES))
    return [*directories, get_base_name(Path(name)) if has_extension else name]


def _flatten_path(path: str) -> str:
    """Return the name that `name_inputs` gives to a file whose own name is not unique."""
    return "_".join(re.split(r"[/\\]+", path.strip())[-2:]).replace(".", "_").casefold()
