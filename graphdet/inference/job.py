"""What the scheduler needs of the work on one image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from graphdet.graph import Tiling
from graphdet.graph.stitch import WindowGraphs


class BlockResult(NamedTuple):
    """The results for a block of neighbouring windows, in the image's pixels.

    Attributes:
        graphs: The graph of each window.
        outside_cells: Flat indices of the cells of a `FieldOfViewGrid` that show no tissue.
        candidates: Each window's graph with its low-scoring edges, if those were requested. They are not cached.
    """

    graphs: WindowGraphs
    outside_cells: np.ndarray = np.zeros(0, int)
    candidates: WindowGraphs | None = None

    @classmethod
    def concatenate(cls, blocks: Sequence[Self]) -> Self:
        """Join the results of several `blocks`."""
        candidates = [block.candidates for block in blocks if block.candidates is not None]
        return cls(
            WindowGraphs.concatenate([block.graphs for block in blocks]),
            np.concatenate([block.outside_cells for block in blocks]),
            WindowGraphs.concatenate(candidates) if candidates else None,
        )


class Job[Result](Protocol):
    """A planned image. Each stage takes what the one before it returns."""

    @property
    def tiling(self) -> Tiling:
        """Where the windows lie."""

    @property
    def cache_directory(self) -> Path | None:
        """Where finished blocks are kept for a resumed run. Its name must identify all that they depend on."""

    @property
    def max_forward_pixels(self) -> int:
        """The pixels that may be in the forward stage at once. With 0, that runs in the caller's thread alone."""

    @property
    def max_pending_pixels(self) -> int:
        """The pixels that may be between the start of the forward stage and the end of postprocessing."""

    def read(self, windows: np.ndarray) -> Any:
        """Read the pixels of a block's `windows`, given by their indices. Runs in the reader thread."""

    def forward(self, pixels: Any) -> Any:
        """Run the network on a block's `pixels`. Runs in the threads that `max_forward_pixels` allows."""

    def postprocess(self, windows: np.ndarray, outputs: Any) -> BlockResult:
        """Turn the network's `outputs` for those `windows` into graphs. Runs in the worker threads."""

    def stitch(self, blocks: BlockResult) -> Result:
        """Join the results of all `blocks`. Runs in the caller's thread."""
