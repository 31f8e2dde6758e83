"""docs/api.md lists the whole public API, with the signatures that the code has."""

import ast
import inspect
import re
from operator import attrgetter

import pytest

import midface
from tests.docs.pages import DOCS_DIRECTORY, list_code_blocks

PAGE = (DOCS_DIRECTORY / "api.md").read_text()
INTERNAL_METHODS = {"Predictor.stream_predictions", "Store.find_layer", "Store.scan_layer"}


def parse_documented_signatures():
    """Map each name in the page's `text` blocks to its parenthesized parameter list."""
    blocks = [source for language, source in list_code_blocks(PAGE) if language == "text"]
    return dict(re.findall(r"^([\w.]+)(\(.*?\))$", "".join(blocks), re.MULTILINE | re.DOTALL))


def normalize_signature(signature):
    """Return `signature` on one line, with uniform quotes and without `self`."""
    arguments = ast.parse(f"def function{signature}: ...").body[0].args
    arguments.args = [argument for argument in arguments.args if argument.arg != "self"]
    return ast.unparse(arguments)


def get_actual_signature(name):
    function = attrgetter(name.removeprefix("midface."))(midface)
    parameters = inspect.signature(function).parameters.values()
    unannotated = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return str(inspect.Signature(unannotated))


SIGNATURES = parse_documented_signatures()


@pytest.mark.parametrize("name", SIGNATURES)
def test_documented_signature_matches_the_code(name):
    assert normalize_signature(SIGNATURES[name]) == normalize_signature(get_actual_signature(name))


@pytest.mark.parametrize("name", [*midface.__all__, "open"])
def test_exported_name_is_documented(name):
    if inspect.isfunction(getattr(midface, name)):
        assert f"midface.{name}" in SIGNATURES
    else:
        assert re.search(rf"\bmidface\.{name}\b", PAGE)


@pytest.mark.parametrize("class_name", ["LabelingSession", "Predictor", "Store"])
def test_public_methods_and_properties_are_documented(class_name):
    members = vars(getattr(midface, class_name))
    expected = {f"{class_name}.{name}" for name in members if not name.startswith("_")}
    actual = set(re.findall(rf"\b{class_name}\.\w+", PAGE))
    assert actual == expected - INTERNAL_METHODS
