"""--help and list beside importing NumPy, and whether a second process compiles anything."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import measure_wall_time, run_pixpoint

from pixpoint.datasets.demo.dataset import DemoSettings, write_demo


def main():
    numpy_seconds = measure_wall_time(lambda: subprocess.run([sys.executable, "-c", "import numpy"], check=True), 10)[0]
    for command in ("--help", "list"):
        seconds = measure_wall_time(lambda command=command: run_pixpoint(command, capture_output=True), 10)[0]
        print(f"{command}: {seconds * 1e3:.0f} ms, {seconds / numpy_seconds:.1f} times importing NumPy")
    with tempfile.TemporaryDirectory() as name:
        write_demo(
            directory := Path(name), DemoSettings(train_streets=1, val_streets=1, street_length=10, photographs=2)
        )
        environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / "kernels"), "NUMBA_DEBUG_CACHE": "1"}
        inputs = (
            "--cloud",
            directory / "val-1/cloud.las",
            "--cameras",
            directory / "val-1/sparse",
            "--out",
            directory / "m.h5",
        )
        for run in ("first", "second"):
            seconds, result = measure_wall_time(
                lambda: run_pixpoint("map", *inputs, env=environment, capture_output=True, text=True)
            )
            print(f"{run} map: {seconds:.1f} s, {result.stdout.count('data saved')} kernels compiled")


if __name__ == "__main__":
    main()
