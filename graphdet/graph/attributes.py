"""The values that nodes and edges carry, and the rules by which they are split, merged and rescaled."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

import numpy as np

LABEL = "label"  # the edge attribute that holds a class: text or an integer, where "" and 0 mean no class
LABEL_PROBABILITY = "label_probability"  # the edge attribute that holds the predicted probability of that class
FIRST_CLASS_LABEL = 1  # the integer label that stands for the first of a list of class names
MAX_CLASS_COUNT = 32  # more distinct labels identify instances, such as single neurons, and are not classes


class Rule(StrEnum):
    """The type of quantity that a value represents, which determines how it is combined when the graph changes.

    Attributes:
        CLASS: A category, such as artery or vein. It is copied and never averaged, and edges of different classes
            are not joined. This is the default for text, integers and booleans.
        MEAN: An intensive quantity, such as flow or pressure. It is averaged by length. This is the default for floats.
        LENGTH: Like `MEAN`, but in the graph's unit, so it is rescaled with the spacing.
        RADIUS: Like `LENGTH`, but joined edges keep their mean cross-section, and hence their volume (area in 2D).
        SUM: An extensive quantity, such as travel time. It is divided by length when an edge is split, and summed
            when edges are joined.
        SCORE: A confidence. Joined edges take the minimum, and merged nodes the maximum.
    """

    CLASS = "class"
    MEAN = "mean"
    LENGTH = "length"
    RADIUS = "radius"
    SUM = "sum"
    SCORE = "score"

    @property
    def is_length(self) -> bool:
        """Whether the value is in the graph's unit."""
        return self in (Rule.LENGTH, Rule.RADIUS)


BUILT_IN_RULES = {"radius": Rule.RADIUS, "node_score": Rule.SCORE, "edge_score": Rule.SCORE}


def get_default_rule(values: np.ndarray) -> Rule:
    """Return the rule of an attribute for which none is declared."""
    return Rule.MEAN if values.dtype.kind == "f" else Rule.CLASS


def make_missing_values(template: np.ndarray, count: int) -> np.ndarray:
    """Return `count` missing values of the dtype of `template`: NaN, "", 0 or False."""
    return np.full(count, np.nan) if template.dtype.kind == "f" else np.zeros(count, template.dtype)


def concatenate_attributes(parts: Sequence[Mapping[str, np.ndarray]], counts: Sequence[int]) -> dict[str, np.ndarray]:
    """Concatenate the attributes of several graphs.

    Args:
        parts: Each graph's node attributes, or each graph's edge attributes.
        counts: The number of nodes or edges in each graph.

    Returns:
        Every attribute that any part has, with `make_missing_values` values for the parts that lack it.
    """
    templates = {name: values for part in parts for name, values in part.items()}
    # An empty array does not determine the dtype: `[]` is a float array, and would turn class numbers into floats.
    non_empty = [(part, count) for part, count in zip(parts, counts) if count]
    templates |= {name: values for part, _ in non_empty for name, values in part.items()}
    return {
        name: np.concatenate(
            [
                template[:0],
                *(part[name] if name in part else make_missing_values(template, count) for part, count in non_empty),
            ]
        )
        for name, template in templates.items()
    }
