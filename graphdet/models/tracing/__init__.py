"""From dense maps to a graph: sketches, the network that judges them, and their labels."""

from graphdet.models.tracing.judge import GraphJudge

__all__ = ["GraphJudge"]
