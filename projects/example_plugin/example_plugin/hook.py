"""A hook."""

from mmengine.hooks import Hook

from graphdet.engine import GraphRunner
from graphdet.registry import HOOKS


@HOOKS.register_module()
class WeightNormHook(Hook):
    """Logs the L2 norm of the backbone's weights."""

    def before_train_epoch(self, runner: GraphRunner) -> None:
        """Add the norm to the scalars that the logger prints."""
        squares = sum(weight.detach().square().sum().item() for weight in runner.detector.backbone.parameters())
        runner.message_hub.update_scalar("train/weight_norm", squares**0.5)
