"""Datasets of patches, their samplers and their transforms."""

from graphdet.datasets import transforms
from graphdet.datasets.collate import collate_graphs
from graphdet.datasets.generated import GeneratedDataset
from graphdet.datasets.graph_dataset import GraphDataset
from graphdet.datasets.mixed import MixedDataset
from graphdet.datasets.samplers import PatchSampler, TwoDomainSampler
from graphdet.datasets.transfer_datasets import SourceDataset, TwoDomainDataset, TwoViewDataset

__all__ = [
    "GeneratedDataset",
    "GraphDataset",
    "MixedDataset",
    "PatchSampler",
    "SourceDataset",
    "TwoDomainDataset",
    "TwoDomainSampler",
    "TwoViewDataset",
    "collate_graphs",
    "transforms",
]
