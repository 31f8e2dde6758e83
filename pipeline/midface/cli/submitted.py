"""The entry point of a submitted job on the cluster, which runs the bundled job file."""

import os
import sys
from pathlib import Path

from midface.cli.app import main
from midface.execution.bundle import BUNDLE_DIRECTORY
from midface.io.locations import BUNDLE_VARIABLE
from midface.store.layout import JOB

if __name__ == "__main__":
    bundle_directory = Path(__file__).parents[1] / BUNDLE_DIRECTORY
    os.environ["MIDFACE_WEIGHTS"] = os.environ[BUNDLE_VARIABLE] = str(bundle_directory)
    sys.exit(main([*sys.argv[1:], str(bundle_directory / JOB), "--address=auto"]))
