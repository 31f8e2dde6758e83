"""Read a store's marker file, which gives its format version and its default preset."""

from midface.config.presets import NEW_STORE_PRESET, Preset
from midface.errors import InputError
from midface.io.locations import Location
from midface.store import layout

_IGNORED_NAMES = {".DS_Store", "lost+found"}  # Created by the operating system.


def check_store(store: Location) -> bool:
    """Check that `store` is a store, or can become one.

    Returns:
        True if it is a store, and False if it is empty or does not exist.

    Raises:
        InputError: It is a file, a store of a newer format, or a directory of other files.
    """
    if store.get_type() == "file":
        raise InputError(f"The store {store} is a file. Name a new or empty directory.")
    names = set(store.list_names()) - _IGNORED_NAMES
    if layout.MARKER in names:
        return True
    if any(name.startswith(layout.MARKER_PREFIX) for name in names):
        raise InputError(
            f"The store {store} has a newer format version. Upgrade midface to open it."
        )
    if names:
        raise InputError(
            f"{store} holds other files and is no midface store. Name a new or empty directory."
        )
    return False


def read_default_preset(store: Location) -> Preset:
    """Return the preset of a backbone that names none in `store`, which need not exist yet."""
    try:
        content = (store / layout.MARKER).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return NEW_STORE_PRESET
    return "standard" if content.strip() == b"standard" else "paper"  # 0.2.0 left it empty.
