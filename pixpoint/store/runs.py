"""run.json: what was run, and the directories of each row's jobs. docs/results.md describes the format."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pixpoint.errors import InputError, make_unknown_name_error, wrap_read_errors
from pixpoint.scene import ClassSet
from pixpoint.store.backups import write_output
from pixpoint.store.files import read_json

FORMAT = 1
EXPORT_RECORD = "export.json"  # the run.json of an exported model: one row, and nothing of the data
ORACLE, EXTERNAL = "oracle", "external"
MEMBER_ROLE = "member"  # the prefix of an ensemble's keys in `Row.bases`
_DIRECTORY_PATTERN = re.compile(r"[a-z]+/[\w-]+")


def check_format(document: dict[str, Any], path: Path) -> dict[str, Any]:
    """Check the format version of `document`, and return its other fields."""
    if document.get("format") != FORMAT:
        raise InputError(f"{path}: format {document.get('format')}, but this release reads {FORMAT}. Upgrade pixpoint.")
    return {key: value for key, value in document.items() if key != "format"}


def find_runs(directory: Path, record: str = "run.json") -> list[Path]:
    """Return `directory`, or its subdirectories if the recipe has `repeat`."""
    subdirectories = (
        [] if (directory / record).exists() else sorted(path.parent for path in directory.glob(f"*/{record}"))
    )
    return subdirectories or [directory]


def choose_main_split(scored: Sequence[str]) -> str:
    return "test" if "test" in scored else scored[0]


def format_row_title(method: str, variant: str) -> str:
    return f"{method} ({variant})" if variant else method


def get_scene_file(directory: Path, index: int) -> Path:
    """Return a scene's file among observations or predictions. Indices keep users' names out of paths."""
    return directory / f"{index}.h5"


def get_predicted_mask_path(observations: Path, index: int, view: int) -> Path:
    return observations / str(index) / f"{view}.png"


@dataclass
class BaseRecord:
    """A trained model whose probabilities a post-hoc method reads."""

    model: str
    settings: dict[str, Any]


@dataclass
class Row:
    """One method, variant and seed. Directories are relative to the run, and dictionaries are keyed by split."""

    method: str
    variant: str
    seed: int
    paradigm: str
    settings: dict[str, Any]
    model: str | None  # None: another tool made the predictions
    bases: dict[str, BaseRecord] = field(default_factory=dict)  # under "base" and "point_base", or "member NAME"
    folds: list[str] = field(default_factory=list)
    observations: dict[str, str] = field(default_factory=dict)
    point_observations: dict[str, str] = field(default_factory=dict)  # an ensemble's members under "SPLIT/INDEX"
    predictions: dict[str, str] = field(default_factory=dict)  # for another tool's: a digest of its files
    scores: dict[str, str] = field(default_factory=dict)
    failure: str | None = None
    work: list[str] = field(default_factory=list)  # every job that its predictions need
    code: str | None = None  # a digest of the code and downloaded weights behind them; None before this was kept
    # For its method and those that it builds on, the settings of each trial of `tune`. model.json has the scores.
    tuning: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    description: str = ""  # reports take that of a trained row from the records of its models
    inputs: str = ""  # what an external row reads: "points", "images" or "both"

    @property
    def reads_external_files(self) -> bool:
        """Whether its labels, or the probabilities behind them, come from another tool."""
        all_settings = self.settings, *(base.settings for base in self.bases.values())
        return self.model is None or any("probabilities" in settings for settings in all_settings)

    @property
    def identity(self) -> tuple[str, str, int]:
        return self.method, self.variant, self.seed

    @property
    def models(self) -> list[str]:
        """The models that a prediction passes through."""
        return [*(base.model for base in self.bases.values()), *filter(None, [self.model])]

    @property
    def title(self) -> str:
        return format_row_title(self.method, self.variant)


@dataclass
class Run:
    benchmark: str
    dataset: str
    dataset_settings: dict[str, Any]
    data: str | None  # where the data was, for `stress`
    protocol: dict[str, Any]
    fingerprint: str
    classes: dict[str, list[int]]
    pixel_classes: dict[str, list[int]]
    official: dict[str, Any] | None
    shared_frame: bool
    scenes: dict[str, list[dict[str, Any]]]  # by split: each scene's name, place, views, points and time to prepare
    previews: dict[str, str]
    notes: list[str]
    published: list[dict[str, Any]]
    rows: list[Row]
    working_unit: float | None = None  # in metres, where the dataset's clouds state one
    comparisons: dict[str, dict[str, Any]] = field(default_factory=dict)  # as the recipe declares them

    @property
    def class_set(self) -> ClassSet:
        return ClassSet.of(self.classes)

    def write(self, directory: Path, name: str = "run.json") -> None:
        write_output(directory / name, json.dumps({"format": FORMAT} | asdict(self), indent=1, ensure_ascii=False))

    @classmethod
    def read(cls, directory: Path, allow_export: bool = False) -> "Run":
        path = directory / "run.json"
        if not path.exists() and (directory / EXPORT_RECORD).exists():
            if not allow_export:
                raise InputError(f"{directory}: is an exported model, which only 'predict' and init_weights accept.")
            path = directory / EXPORT_RECORD
        document = read_json(path, "the record that 'pixpoint run' leaves")
        with wrap_read_errors(path, "the record of a run"):
            fields = check_format(document, path)
            rows = [
                row | {"bases": {k: BaseRecord(**v) for k, v in row["bases"].items()}} for row in fields.pop("rows")
            ]
            run = cls(rows=[Row(**row) for row in rows], **fields)
            if invalid_name := next(
                (name for name in run._list_directories() if not _DIRECTORY_PATTERN.fullmatch(name)), None
            ):
                raise InputError(f"{path}: '{invalid_name}' is not a directory of this run.")
            return run

    def _list_directories(self) -> Iterator[str]:
        yield from self.previews.values()
        for row in self.rows:
            by_split = row.observations, row.point_observations, row.predictions if row.model else {}, row.scores
            yield from (*row.models, *row.folds, *row.work, *(name for names in by_split for name in names.values()))

    def differences(self, other: "Run") -> list[str]:
        """Return a sentence for each reason why the rows of the two runs cannot be ranked together."""
        own_protocol, other_protocol = self.protocol, other.protocol
        reasons = [
            f"The protocol differs: {key} is {own_protocol.get(key)} in one and {other_protocol.get(key)} in the other."
            for key in own_protocol | other_protocol
            if own_protocol.get(key) != other_protocol.get(key)
        ]
        if (list(self.classes.items()), self.pixel_classes) != (list(other.classes.items()), other.pixel_classes):
            reasons.insert(0, "The classes differ.")
        if self.fingerprint != other.fingerprint:
            reasons.insert(0, "The data or its splits differ.")
        return reasons

    def find(self, method: str | None, seed: int | None, variant: str | None = None) -> Row:
        """Return the finished row of `method`, by default that of its lowest seed. None means the only method."""
        finished = [row for row in self.rows if not row.failure]
        methods = list(dict.fromkeys(row.method for row in finished))
        if method is None and len(methods) != 1:
            raise InputError(f"Give --method. This run has: {', '.join(methods) or 'no finished method'}.")
        method = method or methods[0]
        rows = sorted((row for row in finished if row.method == method), key=lambda row: row.seed)
        if not rows:
            raise InputError(f"This run has no results for '{method}'. It has: {', '.join(methods)}.")
        if rows[0].paradigm == ORACLE:
            raise InputError(f"'{method}' is an oracle: it needs the true labels, so it cannot label anything.")
        if rows[0].model is None:
            raise InputError(f"'{method}' was predicted by another tool, so this run has no model of it.")
        variants = list(dict.fromkeys(row.variant for row in rows))
        if variant is None and len(variants) > 1 and "" not in variants:
            raise InputError(f"'{method}' has several variants. Choose one with --variant: {'; '.join(variants)}.")
        if variant is not None and variant not in variants:
            raise make_unknown_name_error("variant", variant, variants)
        rows = [row for row in rows if row.variant == (min(variants, key=len) if variant is None else variant)]
        if seed is not None and seed not in [row.seed for row in rows]:
            raise InputError(f"'{method}' has no seed {seed}. Its seeds: {', '.join(str(row.seed) for row in rows)}.")
        return next(row for row in rows if seed in (None, row.seed))
