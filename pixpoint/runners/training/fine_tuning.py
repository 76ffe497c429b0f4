"""Starting from the model of another run, whose classes may differ."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor, nn

from pixpoint.errors import InputError
from pixpoint.methods import METHODS
from pixpoint.methods.base import Context, TrainedMethod
from pixpoint.models.weights import read_weights
from pixpoint.runners.checkpoints import read_model_record
from pixpoint.store.models import WEIGHTS, find_parent_run, find_stored_models


def load_initial_weights(method: TrainedMethod, model: nn.Module, seed: int) -> None:
    """Load every tensor of `init_weights`. In tensors with a row per class, rows are matched by class name."""
    directory = _find_model_directory(method, seed)
    stored = read_weights(directory / WEIGHTS)
    state = model.state_dict()
    old = _read_context(directory)
    new = method.context
    per_class = {
        name: (old_names, new_names)
        for field, old_names, new_names in (
            ("classes", old.class_names, new.class_names),
            ("pixel_classes", old.pixel_class_names, new.pixel_class_names),
        )
        if list(old_names) != list(new_names)
        for name in _find_per_class_tensors(field, method, state)
    }
    mismatches = sorted(state.keys() ^ stored.keys())
    mismatches += [
        name for name in state.keys() & stored.keys() - per_class.keys() if state[name].shape != stored[name].shape
    ]
    if mismatches:
        raise InputError(
            f"init_weights: {directory} does not fit the network: {len(mismatches)} tensors differ, such as "
            f"'{min(mismatches)}'. Give the network the settings that it has in that directory's model.json."
        )
    for name, value in state.items():
        if name in per_class:
            _copy_shared_classes(stored[name], value, *per_class[name])
        else:
            value.copy_(stored[name])


def _find_model_directory(method: TrainedMethod, seed: int) -> Path:
    """Return the stored model of the same method, with the same `seed` if there is one, else the lowest."""
    source = method.settings.init_weights
    records = {directory: read_model_record(directory) for directory in find_stored_models(Path(source))}
    seeds = {
        directory: record.get("seed", 0)
        for directory, record in records.items()
        if record["method"] in METHODS.entries and METHODS.load(record["method"]) is type(method)
    }
    if not seeds:
        names = ", ".join(sorted({record["method"] for record in records.values()})) or "none"
        raise InputError(
            f"init_weights: {source} has no model of {type(method).__name__}; it has {names}. Set it for single "
            "methods, as in --set res16unet.init_weights=DIRECTORY."
        )
    chosen_seed = seed if seed in seeds.values() else min(seeds.values())
    directories = [directory for directory in seeds if seeds[directory] == chosen_seed]
    if len(directories) > 1:
        raise InputError(
            f"init_weights: {source} has several variants. Give one of: {', '.join(map(str, directories))}."
        )
    return directories[0]


def _read_context(directory: Path) -> Context:
    """Return the model's context. The first release stored class names only in run.json."""
    context = Context(**read_model_record(directory)["context"])
    if context.class_names:
        return context
    run = find_parent_run(directory)
    if run is None:
        raise InputError(f"init_weights: {directory} does not name its classes. Give the directory of its whole run.")
    return replace(context, class_names=tuple(run.classes), pixel_class_names=tuple(run.pixel_classes))


def _find_per_class_tensors(field: str, method: TrainedMethod, state: dict[str, Tensor]) -> list[str]:
    """Return the names of the tensors whose shape changes when the class count `field` is incremented."""
    context = replace(method.context, **{field: getattr(method.context, field) + 1})
    larger = type(method)(method.settings, context).build().state_dict()
    return [name for name, value in state.items() if larger[name].shape != value.shape]


def _copy_shared_classes(old: Tensor, new: Tensor, old_names: Sequence[str], new_names: Sequence[str]) -> None:
    """Copy rows by class name. A tensor without exactly one row per class keeps its initial values."""
    if len(old) == len(old_names) and len(new) == len(new_names) and old.shape[1:] == new.shape[1:]:
        old_rows = {name.casefold(): row for row, name in enumerate(old_names)}
        for row, name in enumerate(new_names):
            if name.casefold() in old_rows:
                new[row] = old[old_rows[name.casefold()]]
