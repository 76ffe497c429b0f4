"""The one way to write or delete a file that users may edit. An edited file is moved to a backup directory first.

The cache has a record per output path, with the digest of the content that was written. A file without a matching
record counts as edited, so outputs of earlier versions or other machines are kept too.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from pixpoint.console import log_message
from pixpoint.paging import get_cache_directory
from pixpoint.store.files import create_atomically, write_json
from pixpoint.store.keys import hash_values

BACKUP_DIRECTORY = "pixpoint-backup"
_MODIFIED = "was edited, or pixpoint has no record of writing it"


@contextmanager
def create_output(target: Path, job_key: str = "") -> Iterator[Path]:
    """Yield a temporary path that replaces `target` on success. `target` is checked then, not on entry."""
    with create_atomically(target) as temporary:
        yield temporary
        content_digest = hash_content(temporary)
        has_content = target.is_file() and target.stat().st_size > 0
        if has_content and hash_content(target) not in (content_digest, _read_record(target).get("content")):
            move_to_backup(target, _MODIFIED)
    _write_record(target, {"content": content_digest, "job": job_key})


def write_output(target: Path, content: str | bytes) -> None:
    with create_output(target) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_output(path: Path, reason: str = _MODIFIED) -> None:
    """Delete a file or directory that is as recorded; otherwise move it to the backup directory for `reason`."""
    if not path.exists():
        return
    if not is_output_unmodified(path):
        move_to_backup(path, reason)
    elif path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
    _get_record_path(path).unlink(missing_ok=True)


def move_to_backup(path: Path, reason: str) -> None:
    """Move `path` to the backup directory beside it, under a name that no earlier backup has."""
    directory = path.parent / BACKUP_DIRECTORY
    directory.mkdir(exist_ok=True)
    candidates = (directory / f"{path.stem}.{number}{path.suffix}" for number in count(1))
    backup = path.rename(next(candidate for candidate in candidates if not candidate.exists()))
    log_message(f"{path} {reason}. It is kept as {backup}.")


def record_output(directory: Path) -> None:
    """Record the content of a directory that has just been built, for `remove_output`."""
    _write_record(directory, {"content": hash_content(directory)})


def is_output_current(path: Path, job_key: str) -> bool:
    """Return whether `path` is, byte for byte, what `create_output` wrote with this `job_key`."""
    return path.is_file() and _read_record(path).get("job") == job_key and is_output_unmodified(path)


def is_output_unmodified(path: Path) -> bool:
    return _read_record(path).get("content") == hash_content(path)


def hash_content(path: Path) -> str:
    if path.is_dir():
        return hash_values({child.name: hash_content(child) for child in path.iterdir()})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_record_path(path: Path) -> Path:
    return get_cache_directory() / "outputs" / hash_values(str(path.parent.resolve() / path.name))


def _read_record(path: Path) -> dict[str, str]:
    try:
        return json.loads(_get_record_path(path).read_bytes())
    except (OSError, ValueError):
        return {}


def _write_record(path: Path, record: dict[str, str]) -> None:
    with suppress(OSError):  # `report` and `score` need no writable cache. A missing record only causes a backup.
        write_json(_get_record_path(path), record)
