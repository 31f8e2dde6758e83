"""On a node's PYTHONPATH, this makes chosen images crash or block the process that decodes them.

An image that ends in b"CRASH" kills it. An image blocks it while the file gate-SHA256 is in the
directory MIDFACE_TEST_GATES, where the process then writes blocked-PID.
"""

import hashlib
import os
import signal
import time
from pathlib import Path

from PIL import Image

original_open = Image.open


def wait_at_gate(content):
    gates = Path(os.environ["MIDFACE_TEST_GATES"])
    if (gate := gates / f"gate-{hashlib.sha256(content).hexdigest()}").exists():
        (gates / f"blocked-{os.getpid()}").touch()
        while gate.exists():
            time.sleep(0.05)


def open_with_faults(file, *arguments, **options):
    if hasattr(file, "getvalue"):
        if file.getvalue().endswith(b"CRASH"):
            os.kill(os.getpid(), signal.SIGKILL)
        wait_at_gate(file.getvalue())
    return original_open(file, *arguments, **options)


Image.open = open_with_faults
