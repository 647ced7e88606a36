"""The training strategies that are compared, and their label budgets."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import NamedTuple

from graphdet.utils.model_index import get_default_model


class ModelConfigs(NamedTuple):
    """The names of one model's shipped configs, for either 2D or 3D images."""

    detector: str
    source_only: str  # its `fine_tuning` follows every strategy's pre-training, so that all are treated alike
    adaptation: str
    moco: str | None = None
    bundled: str | None = None  # the weights from which the configs start


CONFIGS: Mapping[str, Mapping[int, ModelConfigs]] = {
    "compact": {
        2: ModelConfigs(
            "compact_unet_1xb8-20e_2d",
            "pretrain-supervised_unet_1xb8-20e_2d",
            "pretrain-adaptation_unet_1xb8-20e_2d",
            moco="pretrain-moco_unet_1xb8-20e_2d",
        ),
        3: ModelConfigs(
            "compact_unet_1xb2-20e_3d",
            "pretrain-projection_unet_1xb2-20e_3d",
            "pretrain-adaptation_unet_1xb2-20e_3d",
            moco="pretrain-moco_unet_1xb8-20e_3d",
        ),
    },
    "tracer": {
        2: ModelConfigs(
            "tracer_unet_1xb8-10e_2d",
            "pretrain-supervised_tracer_1xb8-10e_2d",
            "pretrain-adaptation_tracer_1xb8-10e_2d",
            bundled=get_default_model(2),
        ),
        3: ModelConfigs(
            "tracer_unet_1xb2-10e_3d",
            "pretrain-projection_tracer_1xb2-10e_3d",
            "pretrain-adaptation_tracer_1xb2-10e_3d",
            bundled=get_default_model(3),
        ),
    },
}


@dataclass(frozen=True)
class LabelBudget:
    """How many of the target's labels are used. Each limit is `GraphDataset`'s, and one of 0 leaves no labels."""

    max_images: int | None = None
    max_slices: int | None = None
    max_side: int | None = None

    @property
    def limits(self) -> dict[str, int]:
        """The limits that are set, by name."""
        return {name: limit for name, limit in asdict(self).items() if limit is not None}

    @property
    def has_labels(self) -> bool:
        """Whether the limits leave any labels."""
        return 0 not in self.limits.values()

    def __str__(self) -> str:
        if not self.has_labels:
            return "none"
        images = "1 image" if self.max_images == 1 else "{} images"
        templates = {"max_images": images, "max_slices": "{} slices", "max_side": "side {}"}
        return ", ".join(templates[name].format(limit) for name, limit in self.limits.items()) or "all"


@dataclass(frozen=True)
class Strategy:
    """How a model is initialized and pre-trained.

    Attributes:
        pretraining: The field of `ModelConfigs` that names the pre-training config, if there is one.
        is_longer: Whether this is a control that also spends the pre-training epochs on the target.
        is_bundled: Whether training starts from the bundled model, which must then exist.
        is_unlabelled: Whether all of the target's training images are used in pre-training, without labels.
        spatial_dims: The dimensionalities of the targets that the strategy supports.
    """

    pretraining: str | None = None
    is_longer: bool = False
    is_bundled: bool = False
    is_unlabelled: bool = False
    spatial_dims: tuple[int, ...] = (2, 3)

    def is_applicable(self, configs: ModelConfigs, spatial_dims: int, budget: LabelBudget) -> bool:
        """Return whether the strategy can run with these configs, dimensionality and label budget."""
        if spatial_dims not in self.spatial_dims or (self.is_bundled and configs.bundled is None):
            return False
        if self.pretraining is not None and getattr(configs, self.pretraining) is None:
            return False
        needs_no_labels = self.pretraining in ("source_only", "adaptation") or self.is_bundled
        return budget.has_labels or (needs_no_labels and not self.is_longer)


STRATEGIES = {
    "none": Strategy(),
    "none-longer": Strategy(is_longer=True),
    "bundled": Strategy(is_bundled=True),
    "bundled-longer": Strategy(is_bundled=True, is_longer=True),
    "moco": Strategy("moco"),
    "supervised": Strategy("source_only", spatial_dims=(2,)),
    "projection": Strategy("source_only", spatial_dims=(3,)),
    "adaptation": Strategy("adaptation"),
    "adaptation-unlabelled": Strategy("adaptation", is_unlabelled=True),
}
