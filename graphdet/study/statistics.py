"""Statistical comparison of groups, with one observation for each image."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import scipy

from graphdet.errors import InputError
from graphdet.graph.measure.columns import format_class_column
from graphdet.study.pooling import list_class_labels

if TYPE_CHECKING:
    import pandas

# The measurements that do not grow with the size of the image.
COMPARED = (
    "area_fraction",
    "volume_fraction",
    "density",
    "branch_density",
    "junction_density",
    "mean_radius",
    "mean_branch_length",
    "mean_tortuosity",
    "mean_vessel_tortuosity",
    "mean_curvature",
    "mean_branching_angle",
    "fractal_dimension",
    "mean_tissue_distance",
)

_MIN_RELATIVE_RANGE = 1e-9  # below this, a sample is constant


def compare_groups(summary: pandas.DataFrame, measurements: Sequence[str] = COMPARED) -> pandas.DataFrame:
    """Describe the images of each group, and test whether the means of the groups differ.

    The test is Welch's t-test for two groups, and Welch's analysis of variance for more. It includes the groups that
    have at least two images.

    Args:
        summary: A table from `measure(..., per="image", groups=...)`, with one row for each image or for each region
            of each image.
        measurements: The columns to compare. Each is also compared for every class, as in `density[artery]`. Columns
            without values are skipped.

    Returns:
        One row for each region (if there are any), `measurement` and `group`, with the number of `images`, their `mean`
        and `sd`, the test's `p`, and `q`, which is `p` after Benjamini-Hochberg adjustment for all tests in the table.
    """
    import pandas

    region_keys = ["region"] if "region" in summary else []
    if not {"image", "group"} <= set(summary) or summary.duplicated(["image", *region_keys]).any():
        raise InputError("`summary` must have a `group` and one row for each image; use `per='image'` and `groups`.")
    class_columns = [format_class_column(name, label) for label in list_class_labels(summary) for name in measurements]
    columns = [name for name in dict.fromkeys([*measurements, *class_columns]) if name in summary]
    id_columns = [*region_keys, "group"]
    observations = (
        summary[id_columns + columns].melt(id_columns, columns, "measurement", "value").dropna(subset="value")
    )
    test_keys = [*region_keys, "measurement"]
    grouped = observations.groupby([*test_keys, "group"], sort=False)["value"]
    table = grouped.agg(images="count", mean="mean", sd="std").reset_index()

    p_values = np.array(
        [_compute_welch_p_value(rows) for _, rows in observations.groupby(test_keys, sort=False)], float
    )
    q_values = np.full(len(p_values), np.nan)
    if (is_tested := np.isfinite(p_values)).any():
        q_values[is_tested] = scipy.stats.false_discovery_control(p_values[is_tested])
    return pandas.merge(table, table[test_keys].drop_duplicates().assign(p=p_values, q=q_values), on=test_keys)


def _compute_welch_p_value(observations: pandas.DataFrame) -> float:
    """Return NaN for fewer than two groups, or if too many groups are constant."""
    samples = [values.to_numpy(float) for _, values in observations.groupby("group")["value"] if len(values) > 1]
    varying_count = sum(np.ptp(sample) > _MIN_RELATIVE_RANGE * abs(sample).max() for sample in samples)
    if len(samples) == 2 and varying_count:
        first, second = ((sample.mean(), sample.std(ddof=1), len(sample)) for sample in samples)
        return float(scipy.stats.ttest_ind_from_stats(*first, *second, equal_var=False).pvalue)
    if len(samples) > 2 and varying_count == len(samples):
        return float(scipy.stats.f_oneway(*samples, equal_var=False).pvalue)
    return np.nan
