"""Any 2D feature extractor of the timm library as a backbone."""

from collections.abc import Sequence
from typing import Any, override

from mmengine.model import BaseModule
from torch import Tensor
from torch.nn import functional as F

from graphdet.errors import InputError, suggest_close_match
from graphdet.io.extras import import_optional
from graphdet.registry import MODELS


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """Wraps `timm.create_model(features_only=True)`. It needs the extra `timm`.

    Args:
        spatial_dims: Must be 2.
        in_channels: The number of input channels.
        model_name: One of timm's architectures, such as "convnext_tiny".
        out_indices: The stages whose maps it returns; by default, all.
        pretrained: Start a training from timm's weights for that name, which are downloaded.

    Attributes:
        out_channels: The widths of the maps that it returns.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        model_name: str,
        out_indices: Sequence[int] | None = None,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        if spatial_dims != 2:
            raise InputError(f"TimmBackbone takes 2D images only; got spatial_dims={spatial_dims}.")
        timm = import_optional("timm")
        # A checkpoint stores the name, which must not point timm to a repository or a directory.
        if not timm.is_model(model_name):
            hint = suggest_close_match(model_name, timm.list_models())
            raise InputError(f"model_name must be one of timm's architectures; got '{model_name}'. {hint}")
        self.pretrained = pretrained
        self._options: dict[str, Any] = dict(model_name=model_name, in_chans=in_channels, features_only=True)
        if out_indices is not None:
            self._options["out_indices"] = tuple(out_indices)
        self.model = timm.create_model(**self._options)
        self.out_channels = self.model.feature_info.channels()
        self._strides = self.model.feature_info.reduction()

    @override
    def init_weights(self) -> None:
        if self.pretrained:
            trained = import_optional("timm").create_model(**self._options, pretrained=True)
            self.model.load_state_dict(trained.state_dict())

    def forward(self, images: Tensor) -> list[Tensor]:
        """Turn (B, C, H, W) `images` of any size into channels-first maps, finest first, whose sizes round up."""
        height, width = images.shape[2:]
        # A patch embedding would otherwise drop the last rows and columns.
        maps = self.model(F.pad(images, (0, -width % max(self._strides), 0, -height % max(self._strides))))
        if getattr(self.model, "output_fmt", None) == "NHWC":
            maps = [features.movedim(-1, 1) for features in maps]
        return [
            features[..., : -(-height // stride), : -(-width // stride)]
            for features, stride in zip(maps, self._strides)
        ]
