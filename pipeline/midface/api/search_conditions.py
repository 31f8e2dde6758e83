"""Parse a search's conditions on attributes: "Smiling", "hair=blond" and "age>=40"."""

import math
import operator
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from midface.annotations.reserved_names import RESERVED_NAMES
from midface.annotations.value_cells import fold_class_name
from midface.errors import InputError
from midface.models.model import PROBABILITIES_SUFFIX

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_OPERATOR_AND_VALUE = re.compile(r"\s*(>=|<=|!=|==|=|>|<)\s*(.*?)\s*", re.DOTALL)


@dataclass
class Conditions:
    """A search's conditions, as expressions on the predictions table.

    Attributes:
        attributes: The attributes that the conditions name.
        probabilities: For each binary or categorical attribute, the probability of a match.
        decisions: For each of those, whether the face's tags or predicted class match.
        comparisons: For each comparison with a number, whether the face satisfies it.
        sort_keys: For each comparison, a value that is lowest for the most extreme match.
    """

    attributes: list[str] = field(default_factory=list)
    probabilities: list[pl.Expr] = field(default_factory=list)
    decisions: list[pl.Expr] = field(default_factory=list)
    comparisons: list[pl.Expr] = field(default_factory=list)
    sort_keys: list[pl.Expr] = field(default_factory=list)


def select_column(name: str) -> pl.Expr:
    """Select the column `name`. Unlike `pl.col`, this never reads it as a pattern."""
    return pl.selectors.by_name(name).as_expr()


def parse_conditions(
    required: Sequence[str],
    excluded: Sequence[str],
    schema: Mapping[str, pl.DataType],
    numeric_attributes: Collection[str],
) -> Conditions:
    """Parse the conditions that a face should satisfy, and those that it should not.

    Args:
        required: Conditions that should hold. Several classes of one attribute are alternatives.
        excluded: Conditions that should not hold.
        schema: The schema of the predictions table.
        numeric_attributes: The attributes whose Float32 column is not a probability.

    Raises:
        InputError: A condition names no attribute or class, does not suit its attribute's kind, or
            contradicts another.
    """
    attributes = [
        name
        for name, dtype in schema.items()
        if name not in RESERVED_NAMES and not isinstance(dtype, pl.Struct)
    ]
    conditions = Conditions()
    class_selections: dict[str, dict[str, bool]] = {}  # By attribute: whether a class is required.
    for text, is_required in (
        dict.fromkeys(required, True) | dict.fromkeys(excluded, False)
    ).items():
        name, symbol, value = _split_condition(text, attributes)
        if name not in conditions.attributes:
            conditions.attributes.append(name)
        if isinstance(dtype := schema.get(name + PROBABILITIES_SUFFIX), pl.Struct):
            class_name = _find_class(text, name, symbol, value, list(dtype.to_schema()))
            is_selected = is_required != (symbol == "!=")
            selection = class_selections.setdefault(name, {})
            if selection.setdefault(class_name, is_selected) != is_selected:
                raise InputError(f"The class {class_name!r} is both required and excluded.")
        elif symbol or name in numeric_attributes:
            threshold = _parse_threshold(text, name, symbol, value, name in numeric_attributes)
            column = select_column(name)
            conditions.comparisons.append(_COMPARISONS[symbol](column, threshold) == is_required)
            conditions.sort_keys.append(-column if (">" in symbol) == is_required else column)
        else:
            probability = select_column(name).cast(pl.Float64)
            conditions.probabilities.append(probability if is_required else 1 - probability)
            conditions.decisions.append(pl.col("tags").list.contains(pl.lit(name)) == is_required)
    for name, selection in class_selections.items():
        _add_class_condition(conditions, name, schema[name + PROBABILITIES_SUFFIX], selection)
    return conditions


def _split_condition(text: str, attributes: list[str]) -> tuple[str, str, str]:
    """Return the attribute, operator and value. The longest attribute name that fits is taken."""
    if text in attributes:
        return text, "", ""
    for name in sorted(attributes, key=len, reverse=True):
        if text.startswith(name) and (match := _OPERATOR_AND_VALUE.fullmatch(text, len(name))):
            return name, match[1], match[2]
    name = _OPERATOR_AND_VALUE.split(text)[0] or text
    raise InputError.from_unknown_name("attribute", name, attributes)


def _find_class(text: str, name: str, symbol: str, value: str, classes: list[str]) -> str:
    if symbol not in ("=", "==", "!="):
        raise InputError(
            f"{text!r} names no class of the categorical attribute {name!r}. Write "
            f"{f'{name}=CLASS'!r}, with one of: {', '.join(classes)}."
        )
    for class_name in sorted(classes, key=lambda class_name: class_name != value):
        if fold_class_name(class_name) == fold_class_name(value):
            return class_name
    raise InputError.from_unknown_name(f"{name} class", value, classes)


def _parse_threshold(text: str, name: str, symbol: str, value: str, is_numeric: bool) -> float:
    try:
        threshold = float(value)
    except ValueError:
        threshold = math.nan
    if symbol in _COMPARISONS and math.isfinite(threshold):
        return threshold
    if is_numeric:
        hint = f"Compare the numeric attribute with a number, as in {f'{name}>=40'!r}"
    else:
        hint = f"Give the yes/no attribute's name alone, or a probability as in {f'{name}>0.9'!r}"
    raise InputError(f"{text!r} is not a condition. {hint}. In a shell, put it in quotes.")


def _add_class_condition(
    conditions: Conditions, name: str, dtype: pl.DataType, selection: dict[str, bool]
) -> None:
    """Accept the required classes in `selection` or, if there are none, all but the excluded."""
    assert isinstance(dtype, pl.Struct)
    classes = list(dtype.to_schema())
    accepted_classes = [class_name for class_name in selection if selection[class_name]] or [
        class_name for class_name in classes if class_name not in selection
    ]
    if not accepted_classes:
        raise InputError(f"Every class of {name!r} is excluded. Keep at least one.")
    # The fields are selected by index, because Polars reads some names as patterns.
    fields = select_column(name + PROBABILITIES_SUFFIX).struct.rename_fields(
        [str(index) for index in range(len(classes))]
    )
    probabilities = (fields.struct.field(str(classes.index(item))) for item in accepted_classes)
    conditions.probabilities.append(pl.sum_horizontal(probabilities).cast(pl.Float64))
    conditions.decisions.append(select_column(name).is_in(accepted_classes))
