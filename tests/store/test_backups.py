"""No output is replaced or deleted after an edit without a backup."""

import pytest

from pixpoint.store.backups import (
    BACKUP_DIRECTORY,
    create_output,
    is_output_current,
    record_output,
    remove_output,
    write_output,
)
from tests.support import run_command


def read_backups(directory):
    return [path.read_bytes() for path in sorted(directory.rglob(f"{BACKUP_DIRECTORY}/**/*")) if path.is_file()]


def test_unedited_output_is_replaced_and_removed_without_backup(tmp_path):
    for content in ("first", "second"):
        write_output(tmp_path / "a.csv", content)
    assert (tmp_path / "a.csv").read_text() == "second"
    remove_output(tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())


def test_every_edit_gets_its_own_backup(tmp_path):
    path = tmp_path / "a.csv"
    for edit in ("edit 1", "edit 2"):  # of the same size as the output
        write_output(path, "output")
        path.write_text(edit)
    remove_output(path)
    assert read_backups(tmp_path) == [b"edit 1", b"edit 2"] and not path.exists()


def test_edit_during_writing_is_kept(tmp_path):
    path = tmp_path / "a.csv"
    write_output(path, "first")
    with create_output(path) as temporary:
        temporary.write_text("second")
        path.write_text("edited")
    assert read_backups(tmp_path) == [b"edited"] and path.read_text() == "second"


def test_file_without_record_is_kept_unless_equal(tmp_path):
    for name, content in (("equal.csv", "new"), ("different.csv", "old")):
        (tmp_path / name).write_text(content)
        write_output(tmp_path / name, "new")
    assert read_backups(tmp_path) == [b"old"]


def test_failed_write_leaves_edited_file_in_place(tmp_path):
    (tmp_path / "a.csv").write_text("edited")
    with pytest.raises(KeyboardInterrupt), create_output(tmp_path / "a.csv"):
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["edited"]


def test_output_is_current_only_for_its_job_and_content(tmp_path):
    path = tmp_path / "a.laz"
    with create_output(path, "job") as temporary:
        temporary.write_text("output")
    assert is_output_current(path, "job") and not is_output_current(path, "other job")
    path.write_text("edited")
    assert not is_output_current(path, "job")


def test_directory_with_added_file_is_kept(tmp_path):
    for name in ("edited", "unedited"):
        (tmp_path / name).mkdir()
        record_output(tmp_path / name)
    (tmp_path / "edited/notes.txt").write_text("notes")
    for name in ("edited", "unedited"):
        remove_output(tmp_path / name)
    assert read_backups(tmp_path) == [b"notes"] and len(list(tmp_path.iterdir())) == 1


def edit_files(paths):
    """Append a line to each file, and return the new contents."""
    contents = [path.read_bytes() + b"\nedited\n" for path in paths]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return sorted(contents)


def test_report_keeps_edited_files(finished_run, tmp_path):
    run_command("report", finished_run, "--out", tmp_path).assert_success()
    expected = edit_files([path for path in tmp_path.rglob("*") if path.is_file()])
    run_command("report", finished_run, "--out", tmp_path).assert_success()
    assert len(expected) > 10 and sorted(read_backups(tmp_path)) == expected


@pytest.mark.parametrize("name", ["map", "transfer", "score", "check"])
def test_command_keeps_edited_files(name, survey, tmp_path):
    scene = survey / "val-1"
    cloud = next(scene.glob("*.la[sz]"))
    inputs = ["--cloud", cloud, "--cameras", scene / "sparse"]
    arguments = {
        "map": [*inputs, "--out", tmp_path / "mapping.h5"],
        "transfer": [*inputs, "--masks", scene / "masks", "--out", tmp_path / "labelled.las"],
        "score": [cloud, cloud, "--prediction-field", "classification", "--out", tmp_path / "results.csv"],
        "check": [survey, "--out", tmp_path],
    }[name]
    for _ in range(2):
        run_command(name, *arguments).assert_success()
    assert not read_backups(tmp_path)
    expected = edit_files(list(tmp_path.iterdir()))
    assert BACKUP_DIRECTORY in run_command(name, *arguments).assert_success().text
    assert sorted(read_backups(tmp_path)) == expected
