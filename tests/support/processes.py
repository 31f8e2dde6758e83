"""Start midface as a command, and observe its processes from outside."""

import subprocess
import time
from contextlib import suppress
from ipaddress import ip_address

import psutil

from tests.support.workspace import MIDFACE

TIMEOUT_SECONDS = 200


def start_command(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return psutil.Popen([*MIDFACE, *map(str, arguments)], **pipes | options)


def list_live_commands(processes):
    """Return the command line of each of `processes` that is still running."""
    commands = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                commands.append(process.cmdline())
    return commands


def watch_processes(process, until=lambda: False):
    """Return every process that `process` starts, and every address of their sockets."""
    processes, addresses, deadline = set(), set(), time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and not until() and time.monotonic() < deadline:
        with suppress(psutil.Error):
            members = [psutil.Process(process.pid), *process.children(recursive=True)]
            processes.update(members)
            process_ids = {member.pid for member in members}
            # A call for each process would parse the system's socket tables each time.
            for connection in psutil.net_connections():
                if connection.pid in process_ids:
                    addresses.update(end.ip for end in (connection.laddr, connection.raddr) if end)
        time.sleep(0.3)
    return processes, {ip_address(address.removeprefix("::ffff:")) for address in addresses}


def wait_until(condition):
    """Return the first true result of `condition()`. Fail if there is none within the timeout."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result
