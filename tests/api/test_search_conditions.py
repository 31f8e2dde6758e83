import polars as pl
import pytest

from midface.api.search_conditions import parse_conditions
from midface.errors import InputError

PREDICTIONS = pl.DataFrame(
    {
        "hair": ["red", "^g.*$"],
        "hair_probabilities": [
            {"red": 0.5, "^g.*$": 0.25, "3": 0.25},
            {"red": 0.125, "^g.*$": 0.875, "3": 0.0},
        ],
        "age": [40.0, 20.0],
        "age>=18": [0.75, 0.25],
        "tags": [["age>=18"], []],
    }
)


def parse(required=(), excluded=()):
    return parse_conditions(required, excluded, PREDICTIONS.schema, {"age"})


def evaluate(expressions):
    return [PREDICTIONS.select(expression).to_series().to_list() for expression in expressions]


@pytest.mark.parametrize(
    ("required", "excluded", "probabilities", "decisions"),
    [
        (["hair = RED"], [], [0.5, 0.125], [True, False]),
        (["hair=red", "hair=^g.*$"], [], [0.75, 1], [True, True]),
        (["hair!=3.0"], ["hair=red"], [0.25, 0.875], [False, True]),
        ([], ["age>=18"], [0.25, 0.75], [False, True]),
    ],
    ids=["class", "alternatives", "exclusions", "exact name"],
)
def test_condition_has_the_probability_of_its_event(required, excluded, probabilities, decisions):
    conditions = parse(required, excluded)
    assert evaluate(conditions.probabilities) == [probabilities]
    assert evaluate(conditions.decisions) == [decisions]


def test_comparisons_filter_and_sort_the_most_extreme_first():
    conditions = parse(["age>=40", "age>=18<0.5"], ["age > 20"])
    assert evaluate(conditions.comparisons) == [[True, False], [False, True], [False, True]]
    assert evaluate(conditions.sort_keys) == [[-40, -20], [0.75, 0.25], [40, 20]]


@pytest.mark.parametrize(
    ("required", "message"),
    [
        (["hair"], "'hair=CLASS', with one of: red"),
        (["hair=blue"], "no hair class 'blue'"),
        (["hair=red", "hair!=red"], "both required and excluded"),
        (["age"], "as in 'age>=40'"),
        (["age>old"], "as in 'age>=40'"),
        (["height>2"], "no attribute 'height'. There are: hair, age, age>=18."),
    ],
)
def test_invalid_condition_is_rejected(required, message):
    with pytest.raises(InputError, match=message):
        parse(required)
