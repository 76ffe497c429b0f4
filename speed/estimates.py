"""The estimates of `run --dry-run` against the measured resources. The arguments are those of `pixpoint run`.

It starts from an empty cache. Both sides are timed in CPU time, so give it one thread: OMP_NUM_THREADS=1.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

time.perf_counter = time.process_time  # other work on the machine then affects neither time

from pixpoint import cli  # noqa: E402
from pixpoint.diagnostics import resource_estimation  # noqa: E402
from pixpoint.diagnostics.resource_estimation import ResourceEstimator  # noqa: E402
from pixpoint.store.files import measure_directory  # noqa: E402


def time_command(*arguments):
    started = time.process_time()
    try:
        cli.main(["run", *sys.argv[1:], *map(str, arguments)])
    except SystemExit as stop:
        if stop.code:
            raise
    return time.process_time() - started


def main():
    estimators = []

    def make_estimator(deadline=None):
        estimators.append(ResourceEstimator())
        return estimators[-1]

    resource_estimation.ResourceEstimator = make_estimator
    with tempfile.TemporaryDirectory() as name:
        cache = Path(name, "cache")
        output_directory = Path(name, "out")
        os.environ["PIXPOINT_CACHE"] = str(cache)
        dry_run_seconds = time_command("--out", output_directory, "--dry-run")
        before = measure_directory(cache)
        seconds = time_command("--out", output_directory)
        disk = measure_directory(Path(name)) - before
        peak = max(json.loads(path.read_text())["peak_bytes"] for path in Path(name).rglob("job.json"))
    totals = estimators[0]
    print(f"The dry run took {dry_run_seconds:.0f} s.")
    for quantity, estimated, measured in (
        ("seconds", sum(totals.seconds.values()), seconds),
        ("MB of disk", (totals.cache_bytes + totals.output_bytes) / 1e6, disk / 1e6),
        ("MB of memory", totals.memory_bytes / 1e6, peak / 1e6),
    ):
        print(f"{quantity}: {estimated:,.0f} stated, {measured:,.0f} taken, ratio {estimated / measured:.2f}")


if __name__ == "__main__":
    main()
