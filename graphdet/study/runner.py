"""Measuring all cases of a study in one unit."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from graphdet.study.cases import Study, StudyCase
from graphdet.study.measuring import CaseResult, measure_case
from graphdet.study.methods import list_provenance_warnings
from graphdet.study.pooling import StudyResult, choose_common_unit
from graphdet.study.settings import StudySettings

type CaseFunction = Callable[[str, StudyCase], CaseResult]
type CaseRunner = Callable[[CaseFunction, Mapping[str, StudyCase]], tuple[dict[str, CaseResult], dict[str, str]]]


def measure_study(
    study: Study,
    settings: StudySettings,
    table_types: Collection[str],
    run_cases: CaseRunner,
    overlay_size: int | None = None,
) -> StudyResult:
    """Measure every case of a study, and convert the results to the most common unit.

    Args:
        study: The cases.
        settings: The spacing, unit and filters.
        table_types: The items of `TABLE_TYPES` to compute.
        run_cases: Calls a picklable function with the name and value of each case, and returns the results and the
            error messages by name.
        overlay_size: The maximum size of an overlay in pixels, or None for no overlays.
    """
    results, errors = run_cases(partial(_measure_named_case, settings, table_types, overlay_size), study.cases)
    unit = choose_common_unit(results)

    # A graph's unit is known only after it is read, and the filters apply in the common unit, so some are read twice.
    repeated_cases = {
        name: study.cases[name]
        for name, result in results.items()
        if result.spatial_dims and result.grid.length_unit != unit
    }
    if repeated_cases:
        function = partial(_measure_named_case, replace(settings, to_unit=unit), table_types, overlay_size)
        converted, conversion_errors = run_cases(function, repeated_cases)
        results = {name: result for name, result in (results | converted).items() if name not in conversion_errors}
        errors |= conversion_errors

    warnings = [*study.warnings, *(message for result in results.values() for message in result.warnings)]
    warnings += list_provenance_warnings({name: result.provenance for name, result in results.items()})
    return StudyResult(results, errors, list(dict.fromkeys(warnings)), unit)


def _measure_named_case(
    settings: StudySettings, table_types: Collection[str], overlay_size: int | None, name: str, case: StudyCase
) -> CaseResult:
    return measure_case(case, settings, table_types, overlay_size)
