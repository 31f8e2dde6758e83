"""Decode and normalize text."""

import io
import json
import re
import unicodedata

from midface.errors import InputError

# A character class, for `re` and Polars: control characters that are not spaces, the soft hyphen,
# zero-width characters, direction marks, fillers, variation selectors and the byte order mark.
INVISIBLE_CHARACTERS = (
    r"\x00-\x08\x0e-\x1f\x7f\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    r"\u3164\ufe00-\ufe0f\ufeff"
)
_INVISIBLE = re.compile(f"[{INVISIBLE_CHARACTERS}]")
# Joiners and variation selectors change how a non-ASCII character before them is drawn.
_INSIGNIFICANT = re.compile(rf"(?!(?<=[^\x00-\x7f])[\u200c\u200d\ufe0f]){_INVISIBLE.pattern}")
_ASCII_PUNCTUATION = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d", '"')
)


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC form, so that composed and decomposed accents compare equal."""
    return unicodedata.normalize("NFC", text)


def clean_name(name: str) -> str:
    """Return `name` as it looks: in NFC form, with plain spaces and no invisible characters."""
    return normalize_unicode(re.sub(r"[^\S\t\n]", " ", _INSIGNIFICANT.sub("", name))).strip()


def fold_text(text: str) -> str:
    """Return a key that is equal for texts that differ only in typography.

    It ignores invisible characters, the kind and number of spaces, the kind of dashes and quotes,
    and compatibility forms such as full-width letters. It keeps letter case and accents.
    """
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).translate(_ASCII_PUNCTUATION)
    return " ".join(text.split())


def decode_text(url: str, data: bytes) -> str:
    """Decode a user's text file, and convert every line ending to a newline.

    Args:
        url: The file's path or URL, for the error message.
        data: UTF-8, or UTF-16 (which Windows calls "Unicode").

    Raises:
        InputError: `data` has another encoding.
    """
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError:
        raise InputError(
            f"{url} is not UTF-8 text. Save it as UTF-8; a spreadsheet calls that 'CSV UTF-8'."
        ) from None
