"""What the provenance of a study's graphs says: sentences for the methods, and warnings about mixed methods."""

import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

type Provenance = Mapping[str, Any]

_HASH_LENGTH = 12
_MAX_LISTED_VALUES = 5


def get_confidence(provenance: Provenance) -> float:
    """Return the model's confidence in a predicted graph, from 0 to 1; NaN if the graph records none."""
    confidence = provenance.get("confidence")
    return float(confidence) if isinstance(confidence, int | float) else math.nan


def has_low_confidence(provenance: Provenance) -> bool:
    """Return whether the model flagged a predicted graph as unreliable."""
    return provenance.get("low_confidence") is True


def list_provenance_warnings(provenances: Mapping[str, Provenance]) -> list[str]:
    """Warn if graphs, given by name, differ in model, settings or scale, or have a low confidence."""
    warnings = []
    for plural, describe in (("models or methods", _describe_method), ("scales", _describe_scale)):
        if len(examples := _find_examples(provenances, describe)) > 1:
            warnings.append(f"the study mixes {plural}: {_format_examples(examples)}.")
    for method in _find_examples(provenances, _describe_method):
        members = {name: entries for name, entries in provenances.items() if _describe_method(entries) == method}
        if examples := _find_differing_settings(members):
            warnings.append(f"the study mixes settings of {method}: {_format_examples(examples)}.")
    if flagged := [f"'{name}'" for name, entries in provenances.items() if has_low_confidence(entries)]:
        warnings.append(f"the model has low confidence in {_join_some(flagged)}; check the overlays.")
    return warnings


def describe_provenance(provenances: Collection[Provenance]) -> list[str]:
    """Return sentences that state how the graphs were made and edited, with one for each distinct method."""
    by_procedure: dict[str | None, list[Provenance]] = {}
    for provenance in provenances:
        by_procedure.setdefault(_describe_procedure(provenance), []).append(provenance)

    sentences = []
    for procedure, members in by_procedure.items():
        if procedure is None:
            sentences.append(f"{_format_graph_count(len(members))} not stored with a record of the method.")
            continue
        scale_counts = Counter(filter(None, map(_describe_scale, members)))
        scales = [f"{scale} (n = {count})" if len(scale_counts) > 1 else scale for scale, count in scale_counts.items()]
        scale_clause = f", at {', '.join(scales)}" if scales else ""
        sentences.append(f"{_format_graph_count(len(members))} {procedure}{scale_clause}.")

    edits = [
        entries["edits"] for entries in provenances if isinstance(entries.get("edits"), Mapping) and entries["edits"]
    ]
    if edits:
        totals: Counter[str] = Counter()
        for counts in edits:
            totals.update({name: count for name, count in counts.items() if isinstance(count, int)})
        sentences.append(f"{_format_graph_count(len(edits))} then edited ({_format_settings(totals)}).")
    if flagged_count := sum(map(has_low_confidence, provenances)):
        sentences.append(f"{_format_graph_count(flagged_count)} flagged for low confidence, and not excluded.")
    return sentences


def _describe_method(provenance: Provenance) -> str | None:
    if "model" in provenance:
        digest = provenance.get("model_sha256")
        return f"the model {provenance['model']}" + (f" (SHA-256 {str(digest)[:_HASH_LENGTH]})" if digest else "")
    return "mask2graph" if "mask2graph" in provenance else None


def _describe_procedure(provenance: Provenance) -> str | None:
    if (method := _describe_method(provenance)) is None:
        return None
    action = "predicted" if "model" in provenance else "extracted from segmentation masks"
    settings = _format_settings(_get_settings(provenance))
    program = f"graphdet {provenance.get('version', '')}".strip()
    return f"{action} by {program} with {method}" + (f" and the settings {settings}" if settings else "")


def _describe_scale(provenance: Provenance) -> str | None:
    scale = provenance.get("scale")
    if scale is None:
        return None
    factors = [_format_value(factor, digits=3) for factor in (scale if isinstance(scale, tuple | list) else [scale])]
    return f"scale {' x '.join(factors[:1] if len(set(factors)) == 1 else factors)}"


def _get_settings(provenance: Provenance) -> dict[str, Any]:
    """Return the settings of the model or of mask2graph, and the channel, without those that are not set."""
    settings = provenance.get("settings" if "model" in provenance else "mask2graph")
    settings = {"channel": provenance.get("channel"), **(settings if isinstance(settings, Mapping) else {})}
    return {name: settings[name] for name in sorted(settings) if settings[name] is not None}


def _find_examples(
    provenances: Mapping[str, Provenance], describe: Callable[[Provenance], str | None]
) -> dict[str, str]:
    """Map each distinct description to the name of the first graph that has it."""
    examples: dict[str, str] = {}
    for name, provenance in provenances.items():
        if (description := describe(provenance)) is not None:
            examples.setdefault(description, name)
    return examples


def _find_differing_settings(provenances: Mapping[str, Provenance]) -> dict[str, str]:
    """Like `_find_examples`, for only the settings in which the graphs differ. Empty if they agree."""
    all_settings = [_get_settings(provenance) for provenance in provenances.values()]
    names = sorted({name for settings in all_settings for name in settings})
    names = [name for name in names if len({_format_value(settings.get(name)) for settings in all_settings}) > 1]
    return _find_examples(
        provenances,
        lambda entries: _format_settings({name: _get_settings(entries).get(name) for name in names}) or None,
    )


def _format_examples(examples: Mapping[str, str]) -> str:
    return _join_some([f"'{name}' has {description}" for description, name in examples.items()], separator="; ")


def _join_some(items: list[str], separator: str = ", ") -> str:
    omitted_count = len(items) - _MAX_LISTED_VALUES
    return separator.join(items[:_MAX_LISTED_VALUES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def _format_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_format_value(value)}" for name, value in settings.items())


def _format_value(value: Any, digits: int = 6) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return "default" if value is None else value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def _format_graph_count(count: int) -> str:
    return "1 graph was" if count == 1 else f"{count} graphs were"
