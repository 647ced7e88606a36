"""The charts of the report, as data URLs."""

import base64
import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from graphdet.graph.measure import get_column_unit
from graphdet.graph.measure.columns import parse_class_column
from graphdet.graph.units import get_unit_factor
from graphdet.visualization.scene import format_unit

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The Okabe-Ito palette, which is distinguishable with colour vision deficiency.
_GROUP_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_HISTOGRAM_COLUMNS = ("radius", "length", "tortuosity")
_BIN_COUNT = 24
_MAX_SHOWN_QUANTILE = 0.99
_TITLES = {"density": "length density", "mean_tissue_distance": "tissue to vessel"}

_MAX_PANEL_COLUMNS = 4
_PANEL_INCHES = 2.6
_HISTOGRAM_INCHES = 3.5
_GROUP_INCHES = 0.45  # the minimum width of a group in a panel
_CHARACTERS_PER_INCH = 9  # of 9-point text, with room for wide letters
_LEGEND_LINE_INCHES = 0.2


class Charts:
    """Draws the charts of a study, with the same colour for a group in each.

    Args:
        groups: The names of the groups, in order.
        unit: The unit of length of the study.
        spatial_dims: The number of axes of the graphs.
    """

    def __init__(self, groups: Sequence[str], unit: str | None, spatial_dims: int) -> None:
        self.colours = dict(zip(groups, itertools.cycle(_GROUP_COLOURS)))
        self.unit = unit
        self.density_unit = "mm" if unit == "um" else unit  # the convention of the field
        self.spatial_dims = spatial_dims

    def convert_densities(self, summary: pandas.DataFrame) -> pandas.DataFrame:
        """Convert the densities of a summary to the units that `format_title` states."""
        length_factor = 1.0 if self.density_unit == self.unit else get_unit_factor("um", "mm")
        count_factor = length_factor**-self.spatial_dims
        factors = dict(density=length_factor * count_factor, branch_density=count_factor, junction_density=count_factor)
        summary = summary.copy()
        for name in summary.select_dtypes("number"):
            if factor := factors.get(parse_class_column(name)[0]):
                summary[name] *= factor
        return summary

    def format_title(self, column: str) -> str:
        """Return the name of a measurement in words, with its unit and without its class."""
        measurement, _ = parse_class_column(column)
        length_unit = self.density_unit if measurement.endswith("density") else self.unit
        unit = format_unit(get_column_unit(measurement, length_unit, self.spatial_dims))
        words = _TITLES.get(measurement, measurement.replace("_", " "))
        return f"{words} ({unit})" if unit else words

    def draw_comparison(self, summary: pandas.DataFrame, columns: Sequence[str]) -> str:
        """Draw a panel for each column, with a point for each image and the mean and SD of each group."""
        group_count = len(self.colours)
        panel_width = max(_PANEL_INCHES, _GROUP_INCHES * group_count)
        names = list(self.colours)
        # Names that do not fit below a panel are replaced by numbers, which a legend explains.
        has_legend = group_count * max(map(len, names)) > _CHARACTERS_PER_INCH * panel_width
        tick_labels = [str(number) for number in range(1, group_count + 1)] if has_legend else names
        with _create_figure(len(columns), panel_width) as figure:
            for panel, column in zip(figure.axes, columns):
                self._plot_groups(panel, summary, column)
                panel.set_xticks(range(group_count), tick_labels)
            if has_legend:
                self._add_legend(figure, [f"{number}: {name}" for number, name in zip(tick_labels, names)])
            return _encode_svg(figure)

    def draw_distributions(self, branches: pandas.DataFrame) -> str | None:
        """Draw the histograms of each image and their mean over each group. Returns None if there are no branches."""
        columns = [name for name in _HISTOGRAM_COLUMNS if branches[name].notna().any()]
        if not columns:
            return None
        with _create_figure(len(columns), _HISTOGRAM_INCHES) as figure:
            for panel, column in zip(figure.axes, columns):
                self._plot_histograms(panel, branches.dropna(subset=column), column)
            if len(self.colours) > 1:
                self._add_legend(figure, list(self.colours))
            return _encode_svg(figure)

    def _plot_groups(self, panel: Axes, summary: pandas.DataFrame, column: str) -> None:
        for position, (group, colour) in enumerate(self.colours.items()):
            values = summary.loc[summary["group"] == group, column].dropna()
            if len(values):
                offsets = np.linspace(-0.3, 0.1, len(values) + 2)[1:-1]
                panel.plot(position + offsets, values, "o", color=colour, markersize=5, alpha=0.8, markeredgewidth=0)
                panel.errorbar(position + 0.2, values.mean(), values.std(), fmt="_", color="black", capsize=3, lw=1)
        panel.set(xlim=(-0.6, len(self.colours) - 0.4), ylabel=self.format_title(column))
        panel.ticklabel_format(axis="y", scilimits=(-3, 6), useOffset=False)

    def _plot_histograms(self, panel: Axes, branches: pandas.DataFrame, column: str) -> None:
        is_weighted = column == "radius"  # by length, or many short branches would outweigh a trunk
        value_range = [branches[column].min(), branches[column].quantile(_MAX_SHOWN_QUANTILE)]
        bin_edges = np.histogram_bin_edges(value_range, _BIN_COUNT)
        bin_centres = (bin_edges[:-1] + bin_edges[1:]) / 2
        for group, group_rows in branches.groupby("group"):
            percentages = []
            for _, rows in group_rows.groupby("image"):
                weights = rows["length"] if is_weighted else np.ones(len(rows))
                histogram, _ = np.histogram(rows[column], bin_edges, weights=weights)
                percentages.append(100 * histogram / (weights.sum() or 1))
            panel.plot(bin_centres, np.transpose(percentages), color=self.colours[group], linewidth=0.6, alpha=0.4)
            panel.plot(bin_centres, np.mean(percentages, 0), color=self.colours[group], linewidth=2)
        panel.set(
            xlabel=f"branch {self.format_title(column)}", ylabel="% of length" if is_weighted else "% of branches"
        )

    def _add_legend(self, figure: Figure, labels: Sequence[str]) -> None:
        """Add a legend of the groups below the panels, and enlarge the figure so that the panels keep their size."""
        from matplotlib.lines import Line2D

        width, height = figure.get_size_inches()
        line_length = int(_CHARACTERS_PER_INCH * (width - 1))
        labels = [textwrap.fill(label, line_length) for label in labels]
        column_count = max(1, min(len(labels), line_length // (max(map(len, labels)) + _CHARACTERS_PER_INCH)))
        line_count = math.ceil(sum(label.count("\n") + 1 for label in labels) / column_count)
        handles = [Line2D([], [], color=colour, linewidth=4) for colour in self.colours.values()]
        figure.legend(handles, labels, loc="outside lower left", ncols=column_count, frameon=False)
        figure.set_size_inches(width, height + _LEGEND_LINE_INCHES * (line_count + 1))


@contextmanager
def _create_figure(panel_count: int, panel_width: float) -> Iterator[Figure]:
    """Create a figure of panels that are `panel_width` inches wide. Text saved inside the block stays editable."""
    import matplotlib
    from matplotlib.figure import Figure

    from graphdet.visualization.rendering import EDITABLE_TEXT_STYLE

    style = EDITABLE_TEXT_STYLE | {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore"):  # about glyphs that the font lacks
        row_count = math.ceil(panel_count / _MAX_PANEL_COLUMNS)
        column_count = math.ceil(panel_count / row_count)
        figure = Figure((panel_width * column_count, _PANEL_INCHES * row_count), layout="constrained")
        for index in range(panel_count):
            figure.add_subplot(row_count, column_count, index + 1)
        yield figure


def _encode_svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
