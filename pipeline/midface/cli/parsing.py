"""Configure how cyclopts converts command-line tokens to values."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, get_args, get_origin

from cyclopts import CoercionError, Parameter, Token, convert

from midface.io.text import normalize_unicode

# The flags that take every value up to the next flag. Their commands have one positional argument.
VARIADIC_FLAGS = ("--classes", "--like", "--layers", "--rows", "--with", "--without")


def convert_tokens(type_: Any, tokens: Sequence[Token]) -> Any:
    """Convert `tokens` to `type_` with Python's `str`, `int` and `float`.

    The built-in converter is lenient: for an optional integer, "none" is None and "1.5" is 2.
    """
    if get_origin(type_) is list:
        return [convert_tokens(get_args(type_)[0], [token]) for token in tokens]
    if type_ not in (str, int, float):
        return convert(type_, tokens)
    try:
        return type_(tokens[0].value)
    except ValueError:
        raise CoercionError(token=tokens[0], target_type=type_) from None


def convert_names(type_: Any, tokens: Sequence[Token]) -> Any:
    """Convert `tokens` to NFC-normalized text, since an accent has two Unicode forms."""
    normalized = [token.evolve(value=normalize_unicode(token.value)) for token in tokens]
    return convert_tokens(type_, normalized)


def convert_last_occurrence(type_: Any, tokens: Sequence[Token]) -> Any:
    """Convert the `tokens` of a list flag's last occurrence, which overrides the earlier ones."""
    start = max(offset for offset, token in enumerate(tokens) if token.index == 0)
    return convert_tokens(type_, tokens[start:])


DEFAULT_PARAMETER = Parameter(
    converter=convert_tokens,
    allow_repeating=True,  # The last occurrence of a single-valued flag takes effect.
    json_list=False,
    negative_bool=(),
    negative_iterable=(),
    show_default=False,
)


def separate_positionals(argv: Sequence[str]) -> list[str]:
    """Return `argv` with the values that follow `--with=NAME` moved to just after the command.

    With an equals sign, a flag in VARIADIC_FLAGS takes one value, and the next token is positional.
    cyclopts would append that token to the flag's values.
    """
    positionals: list[str] = []
    remaining: list[str] = []
    follows_assignment = False
    tokens = list(takewhile(lambda token: token != "--", argv))
    for token in tokens[1:]:
        if token.startswith("-"):
            flag, equals_sign, _ = token.partition("=")
            follows_assignment = bool(equals_sign) and flag in VARIADIC_FLAGS
            remaining.append(token)
        elif follows_assignment:
            positionals.append(token)
        else:
            remaining.append(token)
    return [*tokens[:1], *positionals, *remaining, *argv[len(tokens) :]]
