"""Overlays of graphs on their images, as figures and as interactive pages."""

from graphdet.visualization.overlay import draw_overlay, save_overlay

__all__ = ["draw_overlay", "save_overlay"]
