"""A dataset with a custom file layout."""

from graphdet.datasets import GraphDataset
from graphdet.errors import InputError, format_option
from graphdet.io.cases import Case
from graphdet.registry import DATASETS


@DATASETS.register_module()
class FlatDirectoryDataset(GraphDataset):
    """`SPLIT_*.png` in one directory, each beside its `SPLIT_*.json`."""

    def find_cases(self) -> list[Case]:
        """List the images of this dataset's split, each with its ground truth."""
        images = sorted(self.data_root.glob(f"{self.split}_*.png"))
        if not images:
            raise InputError(f"{self.data_root} has no {self.split}_*.png; check {format_option('data_root')}.")
        return [Case(image.stem, image, image.with_suffix(".json")) for image in images]
