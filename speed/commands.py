"""Every command and its Python function, on a generated survey and on one ten times as large, beside lower bounds.

    python speed/commands.py [--quick] [COMMAND ...]

All figures are CPU seconds of all threads, from an empty cache. A command is timed from start to exit. Its function
runs in this process after a first call, so it pays no imports, and its growth is the stricter test.
--quick leaves out the commands on the large survey. `run` goes first, since others read what it writes.
"""

import contextlib
import io
import json
import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import laspy
import yaml
from measuring import measure_cpu_time, run_pixpoint
from PIL import Image
from tabulate import tabulate

import pixpoint
from pixpoint.benchmarks import recipe
from pixpoint.datasets.demo.dataset import DemoSettings, write_demo

QUICK = "--quick" in sys.argv
METRES = 20
IMAGE_COUNT = 6
METHODS = "geometry-mlp,deeplabv3plus,res16unet,early-fusion,mean"
STEPS = 10  # few, so that the constant training time does not mask the growth of other jobs


@dataclass
class Call:
    name: str
    arguments: tuple
    options: dict
    lower_bound: str


def write_survey(directory, scale):
    """Write a train and a val street, and a recipe with the demo's settings."""
    size = {"street_length": METRES * scale, "photographs": IMAGE_COUNT * scale}
    write_demo(directory, DemoSettings(train_streets=1, val_streets=1, **size))
    settings = yaml.safe_load((Path(recipe.__file__).parent / "recipes/demo.yaml").read_text())["settings"]
    shared = {name: value for name, value in settings.items() if not isinstance(value, dict)}
    (directory / "settings.yaml").write_text(yaml.safe_dump(shared | {"steps": STEPS}))


def list_calls(survey, output_directory):
    dataset = survey / "dataset.yaml"
    street = survey / "val-1"
    cloud = street / "cloud.las"
    mapping_inputs = {"cloud": cloud, "cameras": street / "sparse"}
    image_inputs = mapping_inputs | {"images": street / "images"}
    run = output_directory / "run"
    labelled = output_directory / "predicted.las"
    run_options = {"out": run, "methods": METHODS, "settings_file": survey / "settings.yaml"}
    return [
        Call("run", (dataset,), run_options, "read both streets"),
        Call("report", (run,), {"out": output_directory / "report"}, "read the run"),
        Call("status", (run,), {}, "read the run"),
        Call("stress", (run,), {"faults": "rotation=1", "methods": "early-fusion"}, "read a street"),
        Call(
            "predict",
            (run,),
            {"method": "early-fusion", "out": labelled} | image_inputs,
            "read a street, write a cloud",
        ),
        Call("score", (cloud, labelled), {"out": output_directory / "scores.csv"}, "read two clouds"),
        Call("check", (dataset,), {"out": output_directory / "check"}, "read both streets"),
        Call(
            "label",
            (dataset,),
            {"out": output_directory / "label", "methods": "geometry-mlp"},
            "read and write two clouds",
        ),
        Call("align", (), {"out": output_directory / "aligned"} | image_inputs, "read a street"),
        Call("map", (), {"out": output_directory / "map.h5"} | mapping_inputs, "read and write a cloud"),
        Call(
            "transfer",
            (),
            {"out": output_directory / "transferred.las", "masks": street / "masks"} | mapping_inputs,
            "read a street, write a cloud",
        ),
    ]


def measure_lower_bounds(survey, output_directory):
    """Time reading and writing each command's files with laspy and Pillow."""

    def read_street(name):
        for path in (survey / name).rglob("*.png"):
            Image.open(path).load()
        return laspy.read(survey / name / "cloud.las")

    def read_cloud():
        return laspy.read(survey / "val-1/cloud.las")

    return {
        "read a street": lambda: read_street("val-1"),
        "read both streets": lambda: [read_street(name) for name in ("train-1", "val-1")],
        "read a street, write a cloud": lambda: read_street("val-1").write(output_directory / "floor.las"),
        "read two clouds": lambda: [read_cloud() for _ in range(2)],
        "read and write a cloud": lambda: read_cloud().write(output_directory / "floor.las"),
        "read and write two clouds": lambda: [read_cloud().write(output_directory / "floor.las") for _ in range(2)],
        "read the run": lambda: [path.read_bytes() for path in (output_directory / "run").rglob("*") if path.is_file()],
    }


def call_function(call):
    with contextlib.redirect_stderr(io.StringIO()):
        getattr(pixpoint, call.name)(*call.arguments, **call.options)


def run_command(call):
    options = (argument for name, value in call.options.items() for argument in (f"--{name.replace('_', '-')}", value))
    run_pixpoint(call.name, *call.arguments, *options, capture_output=True)


def measure_call(survey, output_directory, invoke):
    """Return CPU seconds by name: of the calls, their lower bounds and the run's jobs."""
    output_directory.mkdir()
    selected_commands = {argument for argument in sys.argv[1:] if argument != "--quick"}
    seconds = {}
    for call in list_calls(survey, output_directory):
        if not selected_commands or call.name in selected_commands:
            os.environ["PIXPOINT_CACHE"] = str(output_directory / "cache")
            shutil.rmtree(output_directory / "cache", ignore_errors=True)
            seconds[call.name] = measure_cpu_time(lambda call=call: invoke(call))
            seconds[call.name, "floor"] = measure_cpu_time(
                measure_lower_bounds(survey, output_directory)[call.lower_bound]
            )
            if call.name == "run":
                seconds["jobs"] = read_job_seconds(output_directory)
    return seconds


def read_job_seconds(output_directory):
    seconds = defaultdict(float)
    for path in output_directory.rglob("job.json"):
        kind = path.parent.parent.name
        method = path.parent.name.partition("-seed")[0] if "-seed" in path.parent.name else ""
        seconds[f"{kind} {method}".strip()] += json.loads(path.read_text())["seconds"]
    return dict(sorted(seconds.items()))


def main():
    time.perf_counter = time.process_time  # so that jobs record CPU time
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        surveys = directory / "small", directory / "large"
        for survey, scale in zip(surveys, (1, 10), strict=True):
            write_survey(survey, scale)
            print(f"{survey.name}: streets of {laspy.open(survey / 'val-1/cloud.las').header.point_count:,} points")
        measure_call(surveys[0], directory / "warm-up", call_function)
        small, large = (
            measure_call(survey, directory / f"{survey.name}-functions", call_function) for survey in surveys
        )
        commands = [
            measure_call(s, directory / f"{s.name}-commands", run_command) for s in surveys[: 1 if QUICK else 2]
        ]
        lower_bounds = {call.name: call.lower_bound for call in list_calls(directory, directory) if call.name in small}
    rows = [
        [name, *(timings[name] for timings in commands), small[name], large[name], large[name] / small[name]]
        + [large[name, "floor"], lower_bound]
        for name, lower_bound in lower_bounds.items()
    ]
    header = ["", "Command", "large"][: 1 + len(commands)] + ["Function", "large", "Growth", "Floor, large", ""]
    print(tabulate(rows, header, floatfmt=".3f"))
    jobs = [
        [job, seconds, large["jobs"][job], large["jobs"][job] / seconds]
        for job, seconds in small.get("jobs", {}).items()
    ]
    print(tabulate(jobs, ["Jobs of the run", "small", "large", "Growth"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
