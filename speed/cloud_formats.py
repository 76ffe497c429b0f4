"""Reading and writing each cloud format against a reference library, and `score` against laspy.

    python speed/cloud_formats.py [POINTS]

All figures are CPU seconds of all threads, the minimum of three runs. Text and E57 get a tenth of the points.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import pye57

from pixpoint.formats.clouds import read_points, write_with_fields

READ_BOTH = "import sys, laspy; [laspy.read(path) for path in sys.argv[1:]]"


def measure_cpu_seconds(function):
    def get_cpu_time():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    times = []
    for _ in range(3):
        started = get_cpu_time()
        function()
        times.append(get_cpu_time() - started)
    return min(times)


def compare_times(name, function, reference_name, reference):
    seconds, reference_seconds = measure_cpu_seconds(function), measure_cpu_seconds(reference)
    print(
        f"| {name} | {seconds:.2f} | {reference_name} | {reference_seconds:.2f} | {seconds / reference_seconds:.2f} |",
        flush=True,
    )


def make_scan(count):
    """Return points in scan order, so that they compress like real ones."""
    rng = np.random.default_rng(0)
    index = np.arange(count)
    xyz = np.column_stack([index // 2000, index % 2000, 20 * np.sin(index / 300)]) * 0.05
    return (xyz + rng.normal(0, 0.01, xyz.shape) + (412_000, 5_318_000, 240)).round(3), np.uint8(2 + index // 500 % 6)


def run_python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def time_las(directory, suffix, xyz, labels):
    truth, output = directory / f"truth{suffix}", directory / f"labelled{suffix}"
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = np.full(3, 1e-3), xyz[0].round()
    cloud = laspy.LasData(header)
    cloud.xyz, cloud.classification = xyz, labels
    cloud.write(truth)
    added = {"label": np.roll(labels, 7), "confidence": np.ones(len(xyz), "f4"), "views": labels.astype("u2") % 3}

    def copy_with_laspy():
        copy = laspy.read(truth)
        copy.add_extra_dims([laspy.ExtraBytesParams(name, values.dtype) for name, values in added.items()])
        for name, values in added.items():
            copy[name] = values
        copy.write(output)

    kind = suffix[1:].upper()
    compare_times(
        f"Read {kind}", lambda: read_points(truth, ["classification"]), "laspy", lambda: laspy.read(truth).xyz
    )
    compare_times(
        f"Copy {kind} with three fields", lambda: write_with_fields(truth, output, added), "laspy", copy_with_laspy
    )
    compare_times(
        f"`score` on {kind}, whole command",
        lambda: run_python("-m", "pixpoint", "score", truth, output, "--out", directory / "scores.csv"),
        "laspy reads both",
        lambda: run_python("-c", READ_BOTH, truth, output),
    )


def encode_ply_header(encoding, count):
    axes = "".join(f"property double {axis}\n" for axis in "xyz")
    return f"ply\nformat {encoding} 1.0\nelement vertex {count}\n{axes}property uchar class\nend_header\n".encode()


def time_binary_ply(directory, xyz, labels):
    path, rows = directory / "binary.ply", np.rec.fromarrays([*xyz.T, labels])
    header = encode_ply_header("binary_little_endian", len(rows))
    path.write_bytes(header + rows.tobytes())
    compare_times("Read binary PLY", lambda: read_points(path), "np.fromfile", lambda: np.fromfile(path, np.uint8))

    def convert_with_laspy():
        stored = np.fromfile(path, rows.dtype, offset=len(header))
        cloud = laspy.create(point_format=6, file_version="1.4")
        cloud.header.offsets = xyz[0].round()
        cloud.add_extra_dims([laspy.ExtraBytesParams(name, "u1") for name in ("class", "label")])
        cloud.x, cloud.y, cloud.z = stored["f0"], stored["f1"], stored["f2"]
        cloud["class"], cloud["label"] = stored["f3"], labels
        cloud.write(directory / "out.las")

    def convert():
        write_with_fields(path, directory / "out.las", {"label": labels})

    compare_times("PLY to LAS", convert, "np.fromfile and laspy", convert_with_laspy)


def time_text(directory, xyz, labels):
    text, ply = directory / "cloud.txt", directory / "text.ply"
    rows = pd.DataFrame(xyz).assign(label=labels).to_csv(sep=" ", header=False, index=False).encode()
    text.write_bytes(b"x y z class\n" + rows)
    ply.write_bytes(encode_ply_header("ascii", len(xyz)) + rows)
    for name, path in (("Read text", text), ("Read ASCII PLY", ply)):
        compare_times(name, lambda path=path: read_points(path), "pandas.read_csv", lambda: pd.read_csv(text, sep=" "))


def time_e57(directory, xyz):
    path = directory / "cloud.e57"
    with pye57.E57(str(path), "w") as file:
        columns = {f"cartesian{axis}": values.copy() for axis, values in zip("XYZ", (xyz - xyz[0]).T, strict=True)}
        file.write_scan_raw(columns, translation=xyz[0])

    def read_with_pye57():
        with pye57.E57(str(path)) as file:
            file.read_scan(0, ignore_missing_fields=True)

    compare_times("Read E57", lambda: read_points(path), "pye57", read_with_pye57)


def main():
    count = int(float(sys.argv[1])) if len(sys.argv) > 1 else 10_000_000
    xyz, labels = make_scan(count)
    print(f"{count:,} points\n\n| What | pixpoint | Reference | Its time | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        for suffix in (".las", ".laz"):
            time_las(Path(name), suffix, xyz, labels)
        time_binary_ply(Path(name), xyz, labels)
        time_text(Path(name), xyz[: count // 10], labels[: count // 10])
        time_e57(Path(name), xyz[: count // 10])


if __name__ == "__main__":
    main()
