"""From a patch to feature maps."""

from graphdet.models.backbones.resnet import ResNet, SEResNet
from graphdet.models.backbones.timm_backbone import TimmBackbone

__all__ = ["ResNet", "SEResNet", "TimmBackbone"]
