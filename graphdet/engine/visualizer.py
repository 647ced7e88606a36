"""The visualizer that sends graph overlays to MMEngine's backends."""

import numpy as np
from mmengine.visualization import Visualizer

from graphdet.errors import InputError
from graphdet.io import Image
from graphdet.registry import VISUALIZERS
from graphdet.structures import GraphDataSample
from graphdet.visualization import draw_overlay, save_overlay


@VISUALIZERS.register_module(["GraphVisualizer", "Visualizer"])  # in graphdet's scope it replaces MMEngine's
class GraphVisualizer(Visualizer):
    """Draws a sample's ground truth and prediction over its 2D or 3D image."""

    def add_datasample(  # type: ignore[override]
        self,
        name: str,
        image: np.ndarray,
        data_sample: GraphDataSample | None = None,
        draw_gt: bool = True,
        draw_pred: bool = True,
        show: bool = False,
        wait_time: float = 0,
        step: int = 0,
        out_file: str | None = None,
    ) -> None:
        """Draw one panel for each of a sample's graphs, and pass the figure to the backends.

        Args:
            name: The name under which the backends store the figure.
            image: (*size, channels) pixels. The channel axis is optional.
            data_sample: A sample with `gt_graph`, `pred_graph` or both.
            draw_gt: Whether to draw `gt_graph`.
            draw_pred: Whether to draw `pred_graph`.
            show: Whether to also open the figure in a window.
            wait_time: The seconds for which the window stays open; 0 waits for a key press.
            step: The training step under which the backends store the figure.
            out_file: A file to write the figure to, instead of the backends.
        """
        sample = GraphDataSample() if data_sample is None else data_sample
        panels = (("truth", "gt_graph", draw_gt), ("prediction", "pred_graph", draw_pred))
        graphs = {title: sample.get(field) for title, field, is_requested in panels if is_requested and field in sample}
        if not graphs:
            raise InputError(f"the sample '{name}' has no graph to draw.")
        has_channels = image.ndim > next(iter(graphs.values())).spatial_dims
        background = Image(image if has_channels else image[..., None], sample.get("spacing"))
        if out_file is not None:
            save_overlay(background, graphs, out_file)
        if out_file is None or show:
            self.set_image(figure := draw_overlay(background, graphs))
        if out_file is None:
            self.add_image(name, figure, step)
        if show:
            self.show(figure, name, wait_time)
