"""The Makefile's choice of interpreter, with mock interpreters and a mock uv on an otherwise empty PATH."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pixpoint
from tests.support import run_command

ROOT = Path(__file__).parents[1]
VERSION = "{}.{}".format(*sys.version_info)
# It passes the version check to the real interpreter, and mocks the creation of an environment.
MATCHING_PYTHON = f"""[ "$1" = -c ] && {{ {sys.executable} "$@" >/dev/null && echo "$0"; exit; }}
mkdir -p .venv/bin && echo "#!/bin/sh" >.venv/bin/pip && chmod +x .venv/bin/pip && echo "$0" >.venv/created-by"""


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / ".python-version").write_text(f"{VERSION}\n")
    write_script(tmp_path / "bin/python3", "exit 1")
    write_script(tmp_path / f"bin/python{VERSION}", "echo 'pyenv: command not found' >&2; exit 127")
    for name in ("make", "cat", "mkdir", "touch", "chmod"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    return tmp_path


def run_make(clone):
    environment = {"PATH": f"{clone}/bin:{clone}/later", "HOME": str(clone)}
    return subprocess.run(["make", "install"], cwd=clone, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "path", [f"later/python{VERSION}", "later/python3", f".pyenv/versions/{VERSION}.2/bin/python3"]
)
def test_make_skips_a_failing_shim_and_an_environment_of_another_version(path, clone):
    write_script(clone / ".venv/bin/pip", "exit 1")
    expected = write_script(clone / path, MATCHING_PYTHON)
    assert run_make(clone).returncode == 0
    assert (clone / ".venv/created-by").read_text().strip() == str(expected)


def test_make_downloads_a_missing_interpreter_with_uv(clone):
    expected = write_script(clone / "download/python", MATCHING_PYTHON)
    write_script(clone / "bin/uv", f'[ "$2" = install ] && touch installed; [ -e installed ] && echo {expected}')
    assert run_make(clone).returncode == 0
    assert (clone / ".venv/created-by").read_text().strip() == str(expected)


def test_make_prints_one_line_if_no_interpreter_is_available(clone):
    result = run_make(clone)
    (line,) = (result.stdout + result.stderr).splitlines()
    assert result.returncode and f"No Python {VERSION} was found" in line


def test_the_version_option_prints_the_version():
    assert run_command("--version").assert_success().text == f"pixpoint {pixpoint.__version__}\n"
