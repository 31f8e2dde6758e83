"""Learn face attributes from the middle layers of one frozen face network."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from midface.errors import InputError, JobError, UnfinishedError
from midface.version import __version__

if TYPE_CHECKING:
    from midface.api.audit import audit
    from midface.api.evaluate import evaluate
    from midface.api.evaluation_result import Evaluation
    from midface.api.jobs import run, train
    from midface.api.predictor import Predictor
    from midface.api.search import search
    from midface.api.verify import verify
    from midface.config.job import Job
    from midface.labeling.session import LabelingSession
    from midface.query.store import Store
    from midface.query.store import open as open
    from midface.store.manifest import Manifest
    from midface.store.stored_job import load_job
    from midface.vision.backbones.user_modules import register_network

# Without `open`, with which `import *` would hide Python's own.
__all__ = [
    "Evaluation",
    "InputError",
    "Job",
    "JobError",
    "LabelingSession",
    "Manifest",
    "Predictor",
    "Store",
    "UnfinishedError",
    "__version__",
    "audit",
    "evaluate",
    "load_job",
    "register_network",
    "run",
    "search",
    "train",
    "verify",
]

# Imported on first use, so that `--help`, `vision` and `probes` need none of their libraries.
_MODULES = {
    "run": "api.jobs",
    "Job": "config.job",
    "load_job": "store.stored_job",
    "Manifest": "store.manifest",
    "open": "query.store",
    "Store": "query.store",
    "Predictor": "api.predictor",
    "evaluate": "api.evaluate",
    "Evaluation": "api.evaluation_result",
    "search": "api.search",
    "audit": "api.audit",
    "LabelingSession": "labeling.session",
    "verify": "api.verify",
    "train": "api.jobs",
    "register_network": "vision.backbones.user_modules",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'midface' has no attribute {name!r}")
    return getattr(import_module(f"midface.{_MODULES[name]}"), name)
