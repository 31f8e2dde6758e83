"""Find the models that midface includes, which have names such as "pretrained:celeba".

Each is a directory with a `model.json`, like an exported model. It has no weights files, so its
networks are loaded like those of a store. `benchmarks/fit_pretrained.py` writes it.
"""

import os
from pathlib import Path

from midface.config.job import PRETRAINED_PREFIX, is_pretrained_name
from midface.errors import InputError
from midface.io.locations import Location
from midface.models.model import MODEL_FILE

PRETRAINED_DIRECTORY = Path(__file__).with_name("pretrained_models")


def locate_model(source: str | os.PathLike[str]) -> Location:
    """Return the directory that `source` names: a pretrained model's, or a path or URL.

    Raises:
        InputError: `source` starts with "pretrained:", and there is no such model.
    """
    if not (isinstance(source, str) and is_pretrained_name(source)):
        return Location.from_user_path(source)
    directories = {
        PRETRAINED_PREFIX + path.parent.name: path.parent
        for path in sorted(PRETRAINED_DIRECTORY.glob(f"*/{MODEL_FILE}"))
    }
    if source not in directories:
        raise InputError.from_unknown_name("pretrained model", source, directories)
    return Location(str(directories[source]))
