"""Manual correction of graphs, and fine-tuning on the corrections. Independent of napari; see docs/editing.md."""

from graphdet.editing.document import Document
from graphdet.editing.doubts import Doubts, find_doubts
from graphdet.editing.edits import (
    add_path,
    connect,
    cut_branch,
    delete_branch,
    move_node,
    set_class,
    split_junction,
)
from graphdet.editing.history import History
from graphdet.editing.learning import add_to_dataset, learn
from graphdet.editing.paths import vessel_path
from graphdet.editing.spots import Spot, nearest_spot

__all__ = [
    "Document",
    "Doubts",
    "History",
    "Spot",
    "add_path",
    "add_to_dataset",
    "connect",
    "cut_branch",
    "delete_branch",
    "find_doubts",
    "learn",
    "move_node",
    "nearest_spot",
    "set_class",
    "split_junction",
    "vessel_path",
]
