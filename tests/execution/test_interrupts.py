import subprocess
import sys

import pytest

SIGNAL_IN_FINALIZER = """
import signal, sys, time, weakref
from midface.execution import interrupts

interrupts.install_handlers()
try:
    target = {1}
    reference = weakref.ref(target, lambda _: signal.raise_signal(signal.Signals[sys.argv[1]]))
    del target
    exec(sys.argv[2])
except KeyboardInterrupt:
    time.sleep(0.1)  # A second KeyboardInterrupt would end this cleanup with a traceback.
    print("interrupted")
"""


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("next_statement", ["time.sleep(20)", "interrupts.raise_if_interrupted()"])
def test_signal_in_finalizer_interrupts_once_without_traceback(signal_name, next_statement):
    command = [sys.executable, "-c", SIGNAL_IN_FINALIZER, signal_name, next_statement]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr) == ("interrupted\n", "")


SIGNALS_IN_DEFERRED_BLOCK = """
import signal, sys
from midface.execution import interrupts

interrupts.install_handlers()
try:
    with interrupts.defer_signals():
        for name in sys.argv[1:]:
            signal.raise_signal(signal.Signals[name])
        print("finished")
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize(
    ("signal_names", "expected"),
    [
        ([], ["finished"]),
        (["SIGINT"], ["finished", "interrupted"]),
        (["SIGTERM"], ["finished", "interrupted"]),
        (["SIGTERM", "SIGINT"], ["interrupted"]),
    ],
)
def test_only_the_first_signal_is_deferred(signal_names, expected):
    command = [sys.executable, "-c", SIGNALS_IN_DEFERRED_BLOCK, *signal_names]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.stdout.split(), result.stderr) == (expected, "")


SIGTERM_IN_RAY_INIT = """
import signal
import ray
from midface.execution import interrupts
from midface.execution.ray.runtime import start_private_ray

def connect_after_sigterm(*arguments, connect=ray._private.worker.connect, **options):
    signal.raise_signal(signal.SIGTERM)
    connect(*arguments, **options)
    print("connected")

ray._private.worker.connect = connect_after_sigterm
interrupts.install_handlers()
try:
    with start_private_ray(cpus=1):
        print("started")
except KeyboardInterrupt:
    print("interrupted", ray.is_initialized())
"""


@pytest.mark.ray
def test_signal_during_ray_init_interrupts_after_the_driver_connects():
    command = [sys.executable, "-c", SIGTERM_IN_RAY_INIT]
    result = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (result.returncode, result.stdout) == (0, "connected\ninterrupted False\n")
