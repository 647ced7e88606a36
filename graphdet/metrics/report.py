"""Scoring of files, and the results as a text table, a JSON record, and a CSV file with one row per image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from graphdet.errors import name_file_in_errors
from graphdet.io.pairing import FilePair
from graphdet.io.tables import write_table
from graphdet.metrics.evaluation import (
    RADIUS_ERRORS,
    ImageScores,
    compute_fold_statistics,
    convert_to_common_unit,
    score_image,
    summarize_scores,
)
from graphdet.metrics.settings import Settings
from graphdet.progress import Progress, StepCounter

_MIN_NAME_WIDTH = 24


def score_files(
    pairs: Sequence[FilePair], settings: Settings, progress: Progress | None = None
) -> dict[str, ImageScores]:
    """Read and score each of `pairs`, and return the results by image name. `progress` is called after each."""
    steps = StepCounter(len(pairs), progress)
    images = {}
    for pair in pairs:
        truth, prediction = pair.read(must_fit=settings.check_frame)
        class_map = pair.read_class_map()
        with name_file_in_errors(f"{pair.truth} and {pair.prediction}"):
            images[pair.name] = score_image(truth, prediction, settings, class_map=class_map)
        steps.advance()
    return images


def build_score_record(images: Sequence[ImageScores], settings: Settings) -> dict[str, Any]:
    """Return one flat dictionary of the scores of `images`, their fold statistics, their count and their units."""
    tolerance_units = sorted({image.tolerance_unit for image in images if image.tolerance_unit})
    return {
        **summarize_scores(images, settings),
        **compute_fold_statistics(images, settings),
        "images": len(images),
        "unit": convert_to_common_unit(images)[0].unit,
        "tolerance_unit": " and ".join(tolerance_units) or None,
    }


def format_score_table(record: Mapping[str, Any]) -> str:
    """Format a result of `build_score_record` as a table for the terminal."""
    metadata = ("images", "unit", "tolerance_unit")
    names = [name for name in record if name not in metadata and not name.endswith(("_fold_mean", "_fold_std"))]
    has_folds = any(f"{name}_fold_mean" in record for name in names)
    width = max([_MIN_NAME_WIDTH, *map(len, names)])
    title = "1 image" if record["images"] == 1 else f"{record['images']} images"
    lines = [f"{title:{width}}{'score':>10}" + ("   five folds" if has_folds else "")]
    for name in names:
        lines.append(f"{name:{width}}{_format_score(record[name]):>10}")
        if has_folds:
            lines[-1] += (
                f"   {_format_score(record[f'{name}_fold_mean'])} +- {_format_score(record[f'{name}_fold_std'])}"
            )
    lines.append(f"Tolerances are in {record['tolerance_unit'] or 'the unit of the coordinates'}.")
    if any(record.get(name) is not None for name in RADIUS_ERRORS):
        lines[-1] += (
            f" Radius errors are in {record['unit'] or 'the unit of the spacing, which the files do not name'}."
        )
    return "\n".join(lines)


def _format_score(score: float | None) -> str:
    return "-" if score is None else f"{score:.4f}"


def write_image_scores(images: Mapping[str, ImageScores], settings: Settings, path: Path) -> None:
    """Write a table to `path`, with one row of scores and units for each of `images`, which are keyed by name."""
    scores = {name: summarize_scores([image], settings) for name, image in images.items()}
    columns = list(dict.fromkeys(column for row in scores.values() for column in row))  # images differ in their classes
    rows = [[name, *map(scores[name].get, columns), image.unit, image.tolerance_unit] for name, image in images.items()]
    write_table(["name", *columns, "unit", "tolerance_unit"], rows, path)
