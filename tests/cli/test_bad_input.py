"""Each fault gets exit status 2 and one message with the file and the cause, before any training."""

import io
import os
import resource
import struct
import subprocess
import sys
import zlib

import laspy
import numpy as np
import pytest
from PIL import Image

from pixpoint.runners.training.loop import Trainer
from pixpoint.store.arrays import read_arrays
from pixpoint.store.runs import Run
from tests.support import TINY, copy_survey, edit_las, run_command, write_las

THREAD_LIMIT_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "2"
)  # thread stacks count toward RLIMIT_DATA


def truncate_to_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def write_cloud_with_nan(path):
    cloud = laspy.read(path.with_name("cloud.las"))
    rows = np.column_stack([cloud.xyz, cloud.classification])
    rows[7, 1] = np.nan
    np.savetxt(path, rows, header="x y z classification", comments="")
    description = path.parents[1] / "dataset.yaml"
    description.write_text(description.read_text().replace("val-1/cloud.las", "val-1/cloud.txt"))


def write_invalid_rotation(path):
    first_line, *remaining_lines = (line for line in path.read_text().split("\n") if not line.startswith("#"))
    path.write_text("\n".join([" ".join(["1", "0", "0", "0", "0", *first_line.split()[5:]]), *remaining_lines]))


FAULTS = {
    "truncated cloud": ("val-1/cloud.las", truncate_to_half, "truncated"),
    "empty file": ("train-1/cloud.las", lambda path: path.write_bytes(b""), "cannot be read"),
    "no points": ("val-1/cloud.las", lambda path: laspy.create(point_format=6).write(path), "no points"),
    "NaN": ("val-1/cloud.txt", write_cloud_with_nan, "NaN"),
    "corrupt image": ("val-1/images/003.png", truncate_to_half, "truncated"),
    "mask shape": ("train-2/masks/001.png", lambda path: Image.new("L", (50, 50)).save(path), "shape"),
    "point id": (
        "val-1/cloud.las",
        lambda path: edit_las(path, lambda las: las.classification.__setitem__(3, 77)),
        "77",
    ),
    "mask id": ("val-1/masks/001.png", lambda path: Image.new("L", (96, 72), 99).save(path), "99"),
    "pose": ("val-1/sparse/images.txt", write_invalid_rotation, "not a rotation"),
    "missing cloud": ("train-2/cloud.las", lambda path: path.unlink(), "Missing"),
    "missing image": ("val-1/images/002.png", lambda path: path.unlink(), "Missing"),
    "empty split": (
        "dataset.yaml",
        lambda path: path.write_text(path.read_text().replace("split: val", "split: train")),
        "empty",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_file_is_named_before_training(fault, survey, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "steps", lambda self: pytest.fail("something was trained"))
    (name, inject_fault, cause), description = FAULTS[fault], copy_survey(survey, tmp_path / "s")
    inject_fault(description.parent / name)
    text = (
        run_command("run", description, "--out", tmp_path / "out", *TINY)
        .assert_input_error(name.rpartition("/")[2], cause)
        .text
    )
    assert text.count("Error:") == 1


def run_with_resource_limits(*arguments):
    """Run pixpoint with `arguments` in a subprocess limited to 2 GiB of data and 60 seconds of CPU time."""

    def set_resource_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    command = [sys.executable, "-m", "pixpoint", *map(str, arguments)]
    return subprocess.run(
        command,
        preexec_fn=set_resource_limits,
        capture_output=True,
        text=True,
        env=os.environ | THREAD_LIMIT_ENVIRONMENT,
    )


def write_las_with_wrong_point_count(survey, suffix):
    laspy.read(survey / "val-1/cloud.las").write(buffer := io.BytesIO(), do_compress=suffix == "laz")
    return buffer.getvalue()[:247] + struct.pack("<Q", 1_900_000_000) + buffer.getvalue()[255:]


def encode_oversized_png():
    def encode_chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", 80_000, 60_000, 8, 0, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + encode_chunk(b"IDAT", zlib.compress(bytes(100_000)))
        + encode_chunk(b"IEND", b"")
    )


PLY_TEMPLATE = "ply\nformat {} 1.0\nelement vertex 1900000000\nproperty double x\nproperty double y\nproperty double z\nend_header\n1 2 3\n"
ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
RESOURCE_EXHAUSTION_FILES = {
    "cloud.las": (lambda survey: write_las_with_wrong_point_count(survey, "las"), "truncated"),
    "cloud.laz": (lambda survey: write_las_with_wrong_point_count(survey, "laz"), "more than the file can hold"),
    "binary.ply": (lambda _: PLY_TEMPLATE.format("binary_little_endian").encode(), "truncated"),
    "ascii.ply": (lambda _: PLY_TEMPLATE.format("ascii").encode(), "truncated"),
    "masks/000.png": (lambda _: encode_oversized_png(), "limit"),
    "cameras.xml": (lambda _: f'<!DOCTYPE d [<!ENTITY e0 "ha">{ENTITIES}]><document>&e10;</document>'.encode(), "ntit"),
    "model/images.bin": (lambda _: struct.pack("<Q", 1 << 40) + bytes(100), "truncated"),
    "dataset.yaml": (
        lambda _: (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
        ).encode(),
        "values",
    ),
}


@pytest.mark.parametrize("name", RESOURCE_EXHAUSTION_FILES)
def test_resource_exhaustion_file_is_rejected_under_a_memory_limit(name, survey, tmp_path):
    (input_file := tmp_path / name).parent.mkdir(exist_ok=True)
    input_file.write_bytes(RESOURCE_EXHAUSTION_FILES[name][0](survey))
    (tmp_path / "model").mkdir(exist_ok=True)
    (tmp_path / "model/cameras.bin").write_bytes(struct.pack("<QiiQQ3d", 1, 1, 0, 96, 72, 60, 48, 36))
    input_paths = {
        "cloud": survey / "val-1/cloud.las",
        "cameras": survey / "val-1/sparse",
        "masks": survey / "val-1/masks",
    }
    role = {".png": "masks", ".xml": "cameras", ".bin": "cameras"}.get(input_file.suffix, "cloud")
    input_paths[role] = input_file.parent if "/" in name else input_file
    options = [argument for key, path in input_paths.items() for argument in (f"--{key}", path)]
    process = (
        run_with_resource_limits("check", input_file)
        if name.endswith("yaml")
        else run_with_resource_limits("transfer", *options, "--out", tmp_path / "out.las")
    )
    assert (
        process.returncode == 2
        and input_file.name in process.stderr
        and RESOURCE_EXHAUSTION_FILES[name][1] in process.stderr
    ), process.stderr


def test_a_150_megapixel_mask_is_within_the_limits(survey, tmp_path):
    (tmp_path / "masks").mkdir()
    Image.new("L", (14_144, 10_608), 4).save(tmp_path / "masks/000.png", compress_level=1)
    inputs = "--cloud", survey / "val-1/cloud.las", "--cameras", survey / "val-1/sparse", "--masks", tmp_path / "masks"
    run_command("transfer", *inputs, "--out", tmp_path / "out.las").assert_success()
    assert set(laspy.read(tmp_path / "out.las").label) == {4, 255}


def test_outlier_changes_no_label(survey, finished_run, tmp_path):
    cloud = laspy.read(survey / "val-1/cloud.las")
    outlier_cloud = write_las(tmp_path / "stray.las", np.vstack([cloud.xyz, cloud.xyz[0] - (9e4, 7e4, 3e3)]))
    camera_options = "--cameras", survey / "val-1/sparse", "--images", survey / "val-1/images"
    for method in ("early-fusion", "gated-fusion"):
        run_command(
            "predict",
            finished_run,
            "--method",
            method,
            "--cloud",
            outlier_cloud,
            *camera_options,
            "--out",
            tmp_path / "out.las",
        ).assert_success()
        expected_labels = read_arrays(
            finished_run / Run.read(finished_run).find(method, 0).predictions["val"] / "0.h5"
        )["labels"]
        assert (laspy.read(tmp_path / "out.las").label[:-1] == expected_labels).mean() > 0.995
    process = run_with_resource_limits(
        "map", "--cloud", outlier_cloud, *camera_options[:2], "--out", tmp_path / "mapping.h5"
    )
    assert process.returncode == 0, process.stderr
