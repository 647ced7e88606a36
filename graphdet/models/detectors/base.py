"""What the runner, the inferencer and the transfer-learning parts expect of a detector."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, override

import numpy as np
import torch
from mmengine.model import BaseModel
from torch import Tensor

from graphdet.errors import InputError
from graphdet.graph import Graph, crop
from graphdet.graph.confident import select_confident_edges
from graphdet.graph.crop import flip_graph
from graphdet.graph.stitch import average_graphs
from graphdet.models.classification import assign_classes
from graphdet.models.layers import to_channels_last
from graphdet.models.settings import DetectorSettings, ScoredSettings
from graphdet.registry import MODELS, ConfigType, build_component
from graphdet.structures import GraphBatch, GraphDataSample
from graphdet.structures.classes import Classes, parse_classes

_MAJORITY_THRESHOLD = 0.5  # fraction of the flipped predictions, for a detector without a `graph_threshold`
_DISJOINT_CLASSES = {"artery", "vein"}  # they cross without joining, unlike types of road


class Outputs(Protocol):
    """The fields that every output of `_forward` has. Transfer learning reads both."""

    @property
    def maps(self) -> Sequence[Tensor]:
        """(B, C, *shape) image features, finest first, all of one width."""

    @property
    def tokens(self) -> Tensor:
        """(B, T, C) features of the graph as a whole."""


class Prediction(NamedTuple):
    """A detector's prediction for one patch.

    Attributes:
        candidates: All scored nodes and edges, including those below the thresholds, which mAP ranks.
        graph: The final graph.
    """

    candidates: Graph
    graph: Graph


class WindowPrediction(NamedTuple):
    """What the inference pipeline receives for one window.

    Attributes:
        candidates: As in `Prediction`, in the window's pixels.
        graph: As in `Prediction`.
        mask_logits: (*size) segmentation logits, from a detector that has the setting `mask`.
        field_of_view: A mask of the imaged tissue, on a grid of any resolution that covers the window.
    """

    candidates: Graph
    graph: Graph
    mask_logits: Tensor | None = None
    field_of_view: np.ndarray | None = None


class GraphModel(BaseModel):
    """MMEngine's three modes, for a subclass with the methods `compute_loss`, `predict` and `_forward`."""

    classes: Classes = ()

    def forward(
        self,
        inputs: Tensor,
        data_samples: list[GraphDataSample] | None = None,
        mode: str = "tensor",
        targets: GraphBatch | None = None,
        test_cfg: ConfigType | None = None,
    ) -> Any:
        """Run the model in one of its modes.

        Args:
            inputs: (B, C, *size) normalized patches.
            data_samples: One sample per patch. Only the mode "loss" needs them, for their ground truth.
            mode: "loss" calls `loss`, "predict" calls `predict`, and "tensor" gives the network's raw outputs.
            targets: The padded ground truth, for `loss`.
            test_cfg: Setting overrides, for `predict`.
        """
        inputs = to_channels_last(inputs)
        if mode == "loss":
            return self.loss(inputs, data_samples, targets)
        if mode == "predict":
            return self.predict(inputs, data_samples, test_cfg)
        if mode == "tensor":
            return self._forward(inputs)
        raise ValueError(f"mode must be 'loss', 'predict' or 'tensor'; got {mode!r}.")

    def loss(
        self, inputs: Tensor, data_samples: Sequence[GraphDataSample] | None, targets: GraphBatch | None = None
    ) -> dict[str, Tensor]:
        """Compute the losses of a batch. This changes no setting.

        Args:
            inputs: (B, C, *size) normalized patches.
            data_samples: One sample per patch, with its `gt_graph`.
            targets: The same labels as a padded batch, if the data preprocessor has built it already.

        Returns:
            Scalars to log. Those with `loss` in their name are summed and minimised.
        """
        if targets is None:
            if not data_samples:
                raise ValueError(f"loss needs data_samples that each have a gt_graph; got {data_samples!r}.")
            targets = GraphBatch.from_samples(data_samples, inputs.shape[2:])
            targets = targets.with_classes(data_samples, self.classes).to(inputs.device)
        return self.compute_loss(inputs, targets)

    @abstractmethod
    def compute_loss(self, inputs: Tensor, targets: GraphBatch) -> dict[str, Tensor]:
        """Compute the losses of `inputs` against `targets`, which are already padded and on the device."""


class GraphDetector(GraphModel):
    """Turns patches into graphs. A subclass implements `_forward`, `loss_from` and `decode`.

    Args:
        patch_size: The size of the training patches, which datasets inherit. Its length makes the model 2D or 3D.
        in_channels: The number of input channels, to which datasets and inference convert images.
        test_cfg: Settings that are fixed, so that neither the training data, tuning nor a checkpoint changes them.
        graph_threshold: The initial value of that setting.
        spacing: A fixed value of that setting, which training otherwise derives from its images.
        data_preprocessor: Its config; by default a `GraphDataPreprocessor`.
        init_cfg: MMEngine's weight initialization config.
        preprocessing: A fixed intensity normalization; by default `dict(type="RobustZScore")`.
        batch_augments: Configs of augmentations that the data preprocessor applies to training batches, on the device.
        classes: The labels that the model predicts for edges, such as ("artery", "vein"). Training takes them from
            its dataset unless the config gives them; `()` learns none.

    Attributes:
        test_cfg: The current settings, an instance of the class's `SETTINGS`.
        initial_test_cfg: The settings as the config gave them.
        fixed_settings: The settings that the config has fixed, by name.
        predicts_field_of_view: Whether `postprocess_window` gives one.
        is_thread_safe: Whether several threads may call `forward_windows` at once, which is faster on a CPU.
        checkpoint_name: The name, without its directory, under which `load_detector` opened it.
    """

    SETTINGS: ClassVar[type[DetectorSettings]] = ScoredSettings
    test_cfg: Any
    predicts_field_of_view = False
    is_thread_safe = False
    checkpoint_name: str | None = None

    def __init__(
        self,
        patch_size: Sequence[int],
        in_channels: int = 1,
        graph_threshold: float | None = None,
        spacing: Sequence[float] | None = None,
        data_preprocessor: ConfigType | None = None,
        init_cfg: ConfigType | None = None,
        test_cfg: ConfigType | None = None,
        preprocessing: ConfigType | None = None,
        batch_augments: Sequence[ConfigType] = (),
        classes: Sequence[str] | Sequence[int] | None = None,
    ) -> None:
        classes = parse_classes(classes)
        data_preprocessor = data_preprocessor or dict(type="GraphDataPreprocessor")
        super().__init__(
            build_component(MODELS, data_preprocessor, batch_augments=batch_augments, classes=classes), init_cfg
        )
        self.classes = classes
        if not isinstance(patch_size, Sequence) or len(patch_size) not in (2, 3):
            raise InputError(f"patch_size must have 2 or 3 values, such as (128, 128); got {patch_size!r}.")
        self.patch_size = tuple(patch_size)
        self.spatial_dims = len(patch_size)
        self.in_channels = in_channels
        self.fixed_settings = dict(test_cfg or {})
        if spacing is not None:
            self.fixed_settings.setdefault("spacing", spacing)
        if preprocessing is not None:
            self.fixed_settings.setdefault("preprocessing", preprocessing)
        if "spacing" in self.fixed_settings:  # a unit taken from the data need not be that of this spacing
            self.fixed_settings.setdefault("unit", None)
        self.test_cfg = self.SETTINGS()
        self._initialize_settings(graph_threshold=graph_threshold, split_crossings=set(classes) >= _DISJOINT_CLASSES)

    def _initialize_settings(self, **values: Any) -> None:
        """Set the initial `values` that a constructor was given; None keeps a setting's default."""
        self.adopt_settings({name: value for name, value in values.items() if value is not None})
        self.initial_test_cfg = self.test_cfg

    def adopt_settings(self, values: ConfigType) -> None:
        """Apply `values` that were derived from data, tuned or stored, except those that the config has fixed."""
        self.test_cfg = self.test_cfg.updated({**values, **self.fixed_settings})

    @abstractmethod
    def _forward(self, inputs: Tensor) -> Outputs:
        """Run the network on (B, C, *size) normalized patches."""

    @abstractmethod
    def loss_from(self, outputs: Any, targets: GraphBatch) -> dict[str, Tensor]:
        """Compare the outputs of `_forward` with the labels, and return what `loss` does."""

    @abstractmethod
    def decode(self, outputs: Any, size: Sequence[int]) -> list[Graph]:
        """Turn the outputs of `_forward` into a scored graph for each patch of `size`, in its pixels."""

    @override
    def compute_loss(self, inputs: Tensor, targets: GraphBatch) -> dict[str, Tensor]:
        return self.loss_from(self._forward(inputs), targets)

    @torch.no_grad()
    def predict(
        self, inputs: Tensor, data_samples: list[GraphDataSample] | None = None, test_cfg: ConfigType | None = None
    ) -> list[GraphDataSample]:
        """Predict the graph of each patch.

        Args:
            inputs: (B, C, *size) normalized patches.
            data_samples: One sample per patch; by default, empty ones.
            test_cfg: Settings that replace the model's for this call.

        Returns:
            The samples, each with `pred_graph` and `candidates`.
        """
        settings = self.test_cfg.updated(test_cfg)
        if settings.flips:
            predictions = self._average_over_flips(inputs, settings)
        else:
            predictions = self.predictions(self._forward(inputs), inputs.shape[2:], settings)
        return self._fill_samples(data_samples, predictions, settings)

    def predictions(self, outputs: Any, size: Sequence[int], settings: Any) -> list[Prediction]:
        """Decode the outputs of `_forward` for patches of `size`, and choose each one's graph by `settings`."""
        candidates = self.decode(outputs, size)
        return [Prediction(graph, select_confident_edges(graph, settings.graph_threshold)) for graph in candidates]

    def forward_windows(self, inputs: Tensor, settings: Any) -> list[Any]:
        """Run the pipeline's forward stage, which by default is all of `predict`.

        A detector with much work for the CPU overrides this and `postprocess_window`, so that the network can go on
        to the next windows meanwhile.

        Args:
            inputs: (B, C, *size) normalized windows, on the model's device.
            settings: An instance of `SETTINGS`.

        Returns:
            The input of `postprocess_window`, for each window.
        """
        samples = [GraphDataSample(metainfo={"is_window": True}) for _ in inputs]  # finished after stitching
        samples = self(inputs, samples, mode="predict", test_cfg=settings.to_record())
        return [WindowPrediction(sample.get("candidates", sample.pred_graph), sample.pred_graph) for sample in samples]

    def postprocess_window(self, output: Any, settings: Any) -> WindowPrediction:
        """Turn one `output` of `forward_windows` into a graph, by `settings`. Several threads call this at once."""
        return output

    def postprocess_graph(self, graph: Graph, settings: Any) -> Graph:
        """Finish the `graph` of a whole image, in the model's pixels. By default this gives each edge its class."""
        return assign_classes(graph, self.classes, settings) if self.classes else graph

    def window_size(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Return the size of the sliding windows for an image of `shape`."""
        return self.patch_size

    def _average_over_flips(self, inputs: Tensor, settings: Any) -> list[Prediction]:
        size = inputs.shape[2:]
        views = []
        for axes in list_flip_axes(self.spatial_dims):
            outputs = self._forward(to_channels_last(inputs.flip([axis + 2 for axis in axes])))
            predictions = self.predictions(outputs, size, settings)
            views.append([flip_graph(prediction.candidates, axes, size) for prediction in predictions])
        threshold = getattr(settings, "graph_threshold", _MAJORITY_THRESHOLD)
        return [
            Prediction(graph, select_confident_edges(graph, threshold)) for graph in map(average_graphs, zip(*views))
        ]

    def _fill_samples(
        self, data_samples: list[GraphDataSample] | None, predictions: Sequence[Prediction], settings: Any
    ) -> list[GraphDataSample]:
        data_samples = data_samples or [GraphDataSample() for _ in predictions]
        for sample, prediction in zip(data_samples, predictions):
            graphs = [drop_unlearned_radii(graph, settings) for graph in prediction]
            if not sample.get("is_window"):
                graphs = [self.postprocess_graph(graph, settings) for graph in graphs]
            if "inset" in sample:  # the input has context around the patch
                graphs = [crop(graph, sample.inset, self.patch_size) for graph in graphs]
            sample.candidates, sample.pred_graph = graphs
        return data_samples


def get_backbone_widths(backbone: torch.nn.Module, neck: ConfigType) -> Sequence[int]:
    """Return the channel counts of a `backbone`'s maps: the `neck`'s `in_channels`, or its own `out_channels`."""
    widths: Any = neck.get("in_channels") or getattr(backbone, "out_channels", None)
    if widths is None:
        raise InputError(
            f"{type(backbone).__name__} has no out_channels; give its maps' widths as model.neck.in_channels."
        )
    return widths


def list_flip_axes(spatial_dims: int) -> list[tuple[int, ...]]:
    """Return the axes to reverse for each mirror image, beginning with none."""
    axes = range(spatial_dims)
    return [subset for count in range(spatial_dims + 1) for subset in itertools.combinations(axes, count)]


def drop_unlearned_radii(graph: Graph, settings: DetectorSettings) -> Graph:
    """Drop a graph's radii if the model never learned any, since they would mean nothing."""
    return graph if settings.radii else graph.replace(radius=None)
