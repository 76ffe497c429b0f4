"""pixpoint in real processes."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.support import TINY, make_set_options

# Long enough to be stopped in the middle, with a checkpoint due several times a second.
LONG_RUN_OPTIONS = [*TINY, *make_set_options(steps=30)]
LAUNCH_SCRIPT = f"""
import sys
sys.path.append({str(Path(__file__).parents[2])!r})
import signal, pixpoint.cli, pixpoint.runners.subprocesses, tests.runners.frequent_checkpoints
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit an ignored Ctrl-C
pixpoint.runners.subprocesses._PRELOADED_MODULES.append("tests.runners.frequent_checkpoints")
pixpoint.cli.main(sys.argv[1:])
"""


def start_process(*arguments, cache=None, **options):
    environment = os.environ | ({"PIXPOINT_CACHE": str(cache)} if cache else {})
    command = [sys.executable, "-c", LAUNCH_SCRIPT, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def finish_process(process, status=0):
    text = process.communicate(timeout=600)[0]
    assert process.returncode == status and "Traceback" not in text, text
    return text


def wait_until(condition, process=None):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline and (process is None or process.poll() is None), (
            process and process.stdout.read()
        )
        time.sleep(0.005)


def list_listening_addresses(process):
    """The addresses on which a process and its children listen."""
    addresses = set()
    try:
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            addresses |= {c.laddr.ip for c in member.net_connections() if c.status == psutil.CONN_LISTEN}
    except psutil.Error:  # it has just ended
        pass
    return addresses


def watch_ports(process):
    addresses, deadline = set(), time.monotonic() + 600
    while process.poll() is None:
        if time.monotonic() > deadline:
            process.kill()
        addresses |= list_listening_addresses(process)
        time.sleep(0.1)
    return addresses
