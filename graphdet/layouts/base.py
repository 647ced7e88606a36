"""The base class of layouts, and finding the layout of a directory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from graphdet.errors import InputError, format_option, suggest_close_match
from graphdet.graph.ragged import choose_even_indices
from graphdet.io.cases import Case
from graphdet.io.masks import MAX_POLARITY_VOTES
from graphdet.registry import LAYOUTS

SPLITS = ("train", "val", "test")
Splits = dict[str, list[Case]]


class Layout(ABC):
    """One arrangement of a dataset's files. A subclass that is registered in `LAYOUTS` is tried on every directory.

    Attributes:
        priority: Layouts with a lower number are tried first. graphdet's own has 100, and the papers' have 200.
    """

    priority = 0

    @abstractmethod
    def splits(self, root: Path) -> Splits:
        """Return the cases of each split of the directory `root`, or none if it has another layout."""

    def unpaired(self, root: Path, split: str, cases: Sequence[Case]) -> list[str]:
        """Return an error message for each image without a label, and for each label without an image.

        Args:
            root: The dataset directory.
            split: The name of the split.
            cases: All cases of the split.
        """
        unlabelled = [case for case in cases if case.label is None]
        return [f"{case.image} has no label; add one of the same name, or remove the image." for case in unlabelled]


def find_layout(root: Path) -> tuple[Layout, Splits]:
    """Return the first layout that recognizes the directory `root`, and the cases of each non-empty split."""
    if not root.is_dir():
        raise InputError(f"{root} is not a directory; give the dataset with {format_option('data_root')}.")
    for layout_class in sorted(LAYOUTS.module_dict.values(), key=lambda layout_class: layout_class.priority):
        layout = layout_class()
        if splits := {split: cases for split, cases in layout.splits(root).items() if cases}:
            return layout, _assign_peer_masks(splits)
    raise InputError(f"{root} has no images; put them in train/images, with train/graphs or train/masks beside it.")


def find_splits(root: Path) -> Splits:
    """Return the cases of each split of the dataset directory `root`, in any layout."""
    return find_layout(root)[1]


def find_cases(root: Path, split: str, labelled: bool = True, prefix: str = "") -> list[Case]:
    """Return the cases of one split.

    Args:
        root: A dataset directory in any layout.
        split: The name of the split, such as "train".
        labelled: Whether each image must have a label. If not, the cases are returned without labels.
        prefix: Keep only the cases whose names begin with this, in any letter case.
    """
    layout, splits = find_layout(root)
    if split not in splits:
        raise InputError(f"{root} has no images for the split '{split}'. {suggest_close_match(split, splits)}")
    cases = [case for case in splits[split] if case.name.lower().startswith(prefix.lower())]
    if not cases:
        raise InputError(f"no {split} image in {root} has a name that begins with '{prefix}'.")
    if not labelled:
        return [case._replace(label=None) for case in cases]
    # The images that `prefix` excludes need no labels, but their labels are not unpaired either.
    selected_names = {case.name for case in cases}
    checked = [case for case in splits[split] if case.name in selected_names or case.label is not None]
    if problems := layout.unpaired(root, split, checked):
        raise InputError(problems[0])
    return [case for case in cases if case.label is not None]  # a layout may allow unlabelled cases


def _assign_peer_masks(splits: Splits) -> Splits:
    masks = [mask for cases in splits.values() for case in cases if (mask := case.mask_source) is not None]
    peers = tuple(masks[index] for index in choose_even_indices(len(masks), MAX_POLARITY_VOTES))
    return {split: [case._replace(peer_masks=peers) for case in cases] for split, cases in splits.items()}
