"""The base class of a job's tables: strict parsing, and errors that say what to do."""

import difflib
from typing import Annotated, Any, Self, get_args
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from midface.errors import InputError
from midface.io.locations import is_url
from midface.io.text import normalize_unicode

# File systems allow 255 bytes, and a partition's directory name also contains its key.
_MAX_QUOTED_NAME_LENGTH = 240


def reject_credentials(location: str) -> str:
    """Return the path or chained URL `location`. Raise ValueError if it may contain a secret."""
    for url in map(urlsplit, filter(is_url, location.split("::"))):
        if url.password or url.query or (url.username and url.scheme.startswith("http")):
            raise ValueError(
                "a URL must contain no password or query, because the store records it. "
                "Provide credentials through the environment or a profile"
            )
    return location


def _check_name_length(name: str) -> str:
    quoted_length = len(quote(name, safe=""))
    if quoted_length > _MAX_QUOTED_NAME_LENGTH:
        raise ValueError(
            f"this name is too long for a directory of the store ({quoted_length} characters when "
            f"URL-encoded, and the limit is {_MAX_QUOTED_NAME_LENGTH}). Use a shorter one"
        )
    return name


PathOrUrl = Annotated[str, Field(min_length=1), AfterValidator(reject_credentials)]
NormalizedText = Annotated[str, AfterValidator(normalize_unicode)]
Name = Annotated[
    str, Field(min_length=1), AfterValidator(normalize_unicode), AfterValidator(_check_name_length)
]


class Settings(BaseModel):
    """An immutable table of a job, which rejects unknown keys and values of the wrong type."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    @classmethod
    def parse(cls, settings: dict[str, Any], source: str = "the job") -> Self:
        """Validate a dictionary and return it as an instance.

        Args:
            settings: The keys and values, nested as in a job file.
            source: Their origin, for the error message.

        Raises:
            InputError: If validation fails. The message lists every invalid key.
        """
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            messages = "\n".join(f"  {_format_error(cls, details)}" for details in error.errors())
            raise InputError(f"Cannot use {source}:\n{messages}") from None


def _format_error(root_class: type[BaseModel], details: ErrorDetails) -> str:
    key_path = details["loc"]
    key = ".".join(map(str, key_path))
    if details["type"] == "extra_forbidden":
        valid_keys = list(_find_table_class(root_class, key_path).model_fields)
        if matches := difflib.get_close_matches(str(key_path[-1]), valid_keys, n=1):
            return f"{key}: unknown key. Did you mean {matches[0]!r}?"
        return f"{key}: unknown key. Use one of: {', '.join(valid_keys)}."
    if details["type"] == "missing":
        alternative = ", or pass --store" if key == "store" else ""
        return f"{key}: missing. Add this key{alternative}."
    if details["type"] == "model_type" and len(key_path) == 2:
        return f"{key}: put this key in a named table, such as [{key_path[0]}.NAME]."
    message = details["msg"].removeprefix("Value error, ")
    return f"{key}: {message}." if key else f"{message}."


def _find_table_class(
    root_class: type[BaseModel], key_path: tuple[int | str, ...]
) -> type[BaseModel]:
    """Return the class of the table that contains the last key of `key_path`."""
    if len(key_path) == 1:
        return root_class
    annotation = root_class.model_fields[str(key_path[0])].annotation
    return next(
        candidate
        for candidate in (annotation, *get_args(annotation))
        if isinstance(candidate, type) and issubclass(candidate, BaseModel)
    )
