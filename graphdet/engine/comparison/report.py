"""The scores of one target's trials, as a table, a CSV file and curves."""

import statistics
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from graphdet.engine.comparison.strategies import STRATEGIES, LabelBudget
from graphdet.engine.comparison.trials import Trial
from graphdet.io import atomic_path
from graphdet.io.tables import write_table

TrialResults = Mapping[Trial, Mapping[str, float]]
SCORES = {"node_map": "Node mAP", "edge_map": "Edge mAP", "centreline_f1": "Centreline F1"}
_CONTROL = "none-longer"
_PANEL_INCHES = (3.6, 3.4)
_DPI = 90


def format_markdown_table(results: TrialResults) -> str:
    """Return a Markdown table of the mean and standard deviation over seeds, for each label budget and strategy.

    If the control was run, a last column has each row's edge mAP as a multiple of the control's.
    """
    rows = _group_scores(results)
    has_control = any(label == _CONTROL for _, label in rows)
    header = ["Labels", "Start", "Seeds", *SCORES.values()]
    if has_control:
        header.append(f"Edge mAP over {_CONTROL}")
    lines = [header, ["---"] * len(header)]
    for (budget, label), scores in rows.items():
        seed_count = len(scores["edge_map"])
        cells = [str(budget), label, str(seed_count), *(_format_mean_and_deviation(scores[name]) for name in SCORES)]
        if has_control:
            control = statistics.fmean(rows.get((budget, _CONTROL), {}).get("edge_map", [0]))
            cells.append(f"{statistics.fmean(scores['edge_map']) / control:.2f}x" if control else "")
        lines.append(cells)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def write_scores(results: TrialResults, path: Path) -> None:
    """Write a CSV file with a row for each trial."""
    rows = [
        [str(trial.budget), trial.label, trial.seed, *(scores.get(name) for name in SCORES)]
        for trial, scores in results.items()
    ]
    write_table(["labels", "start", "seed", *SCORES], rows, path)


def plot_learning_curves(results: TrialResults, title: str, path: Path) -> None:
    """Plot each score against the label budget, with a dot for each seed and a line through each strategy's means."""
    from matplotlib.figure import Figure

    rows = _group_scores(results)
    budgets = list(dict.fromkeys(budget for budget, _ in rows))
    ticks = [str(budget).replace(" ", "\n") for budget in budgets]  # one word per line avoids overlaps
    strategy_by_label = {trial.label: trial.strategy_name for trial in results}
    width, height = _PANEL_INCHES
    figure = Figure(figsize=(width * len(SCORES), height), layout="constrained")
    for axes, (name, score_title) in zip(figure.subplots(1, len(SCORES)), SCORES.items()):
        for color_index, label in enumerate(
            sorted(strategy_by_label, key=lambda label: list(STRATEGIES).index(strategy_by_label[label]))
        ):
            points = {
                position: rows[key][name] for position, budget in enumerate(budgets) if (key := (budget, label)) in rows
            }
            line_style = "-" if STRATEGIES[strategy_by_label[label]].pretraining else "--"
            means = [statistics.fmean(values) for values in points.values()]
            axes.plot(list(points), means, line_style, color=f"C{color_index}", marker="o", markersize=4, label=label)
            for position, values in points.items():
                axes.plot([position] * len(values), values, ".", color=f"C{color_index}", alpha=0.4)
        axes.set_xticks(range(len(budgets)), ticks)
        axes.set(xlabel="Labels", ylabel=score_title)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(title, parse_math=False)
    with atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, dpi=_DPI)


def _group_scores(results: TrialResults) -> dict[tuple[LabelBudget, str], dict[str, list[float]]]:
    """Return each score's values over the seeds, by label budget and strategy. An undefined score counts as 0."""
    rows: dict[tuple[LabelBudget, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trial, scores in results.items():
        for name in SCORES:
            rows[trial.budget, trial.label][name].append(scores.get(name, 0.0))
    return dict(rows)


def _format_mean_and_deviation(values: list[float]) -> str:
    mean = f"{statistics.fmean(values):.3f}"
    return f"{mean} ± {statistics.stdev(values):.3f}" if len(values) > 1 else mean
