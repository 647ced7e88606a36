"""Ways to train a detector before it is fine-tuned."""

from graphdet.models.pretraining.base import Pretraining
from graphdet.models.pretraining.domain_adaptation import DomainAdaptation
from graphdet.models.pretraining.moco import MoCoV3

__all__ = ["DomainAdaptation", "MoCoV3", "Pretraining"]
