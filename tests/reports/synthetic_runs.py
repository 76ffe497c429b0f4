"""Run directories with given scores and costs, written without training."""

from dataclasses import dataclass, field

import numpy as np

from pixpoint.reports.content import ReportContent
from pixpoint.reports.results import load_leaderboards
from pixpoint.store.arrays import write_arrays
from pixpoint.store.files import build_once, write_json
from pixpoint.store.runs import FORMAT, BaseRecord, Row, Run
from pixpoint.store.stress import RESULT_FILE

CLASSES = ["road", "grass", "building", "pole"]
BLOCKS = np.column_stack([np.zeros(40, int), np.indices((10, 4)).reshape(2, -1).T])
IMAGE = {"steps": 10, "loss": "ce", "encoder": "resnet18", "weights": "hub"}
POINT = {"steps": 10, "loss": "ce", "network": "res16unet34"}
PARADIGMS = {"geometry-mlp": "3D only", "res16unet": "3D only", "unet": "2D only", "mean": "post-hoc"}


@dataclass
class RowSpec:
    method: str
    recall: object  # in percent: one number, or one per class
    seconds: float = 10  # to train, and a tenth of it to predict
    variant: str = ""
    settings: dict = field(default_factory=dict)
    unseen_recall: float | None = None  # by default the same
    code: str | None = "1111111111"
    failure: str | None = None


def make_confusions(rng, spec, classes):
    """Half of every block is seen. A wrong point gets the next class."""
    noise = rng.normal(0, 0.3) + rng.normal(0, 2, (len(BLOCKS), classes))
    halves = []
    for recall in (spec.recall, spec.recall if spec.unseen_recall is None else spec.unseen_recall):
        correct = np.round(np.clip(np.add(recall, noise), 0, 100) * 10)
        half = np.zeros((len(BLOCKS), classes, classes + 1))
        half[:, range(classes), range(classes)] = correct
        half[:, range(classes), np.roll(range(classes), -1)] = 1000 - correct
        halves.append(half)
    return {"blocks": BLOCKS, "seen": halves[0], "all": halves[0] + halves[1]}


def make_analysis(matrices):
    seen, total = matrices["seen"].sum(axis=0), matrices["all"].sum(axis=0)
    arrays = {
        "sample_right": np.arange(100) < 100 * np.trace(total) / total.sum(),
        "sample_seen": np.arange(100) % 2 > 0,
    }
    for quantity in ("distance", "views", "density"):
        arrays |= {f"by_{quantity}": np.array([total - seen, seen]), f"edges_{quantity}": np.array([0, 1])}
    return arrays


def write_job(output_directory, relative, seconds, **fields):
    job_record = {"seconds": seconds, "device": "a CPU", "peak_bytes": 1e9} | fields
    model = {"seconds": 0, "parameters": 1000, "pretraining": "none", "losses": [2, 1], "versions": {"pixpoint": "1"}}
    (output_directory / relative).mkdir(parents=True, exist_ok=True)
    write_json(output_directory / relative / "job.json", job_record)
    write_json(output_directory / relative / "model.json", model)
    return relative


def make_row(output_directory, spec, name, seed, rng, classes):
    paradigm = PARADIGMS.get(spec.method, "fusion")
    defaults = {"3D only": POINT, "2D only": IMAGE, "post-hoc": {"views": 10}, "fusion": IMAGE | POINT}[paradigm]
    row = Row(
        spec.method,
        spec.variant,
        seed,
        paradigm,
        defaults | spec.settings,
        write_job(output_directory, f"models/{name}", spec.seconds),
    )
    row.code, row.failure = spec.code, spec.failure
    if paradigm == "post-hoc":
        row.bases["base"] = BaseRecord(write_job(output_directory, f"models/base-{name}", 5), IMAGE)
    row.predictions["val"], row.scores["val"] = (
        write_job(output_directory, f"predictions/{name}", spec.seconds / 10),
        f"scores/{name}",
    )
    matrices = make_confusions(rng, spec, classes)

    def write_scores(directory):
        write_arrays(directory / "confusion.h5", matrices)
        write_arrays(directory / "analysis.h5", make_analysis(matrices))

    build_once(output_directory / row.scores["val"], write_scores)
    return row


def make_run(output_directory, rows, seeds=(0, 1, 2), classes=CLASSES, **changes):
    rng = np.random.default_rng([len(rows), *seeds])
    table = {name: [index] for index, name in enumerate(classes)}
    scene = {"place": "here", "points": 10**6, "seconds": 2, "views": []}
    fields = {
        "benchmark": "synthetic",
        "dataset": "survey",
        "dataset_settings": {},
        "data": None,
        "protocol": {"voxel": 0.1, "max_distance": 30, "block": 5, "splits": ["val"], "folds": 2},
        "fingerprint": "f",
        "classes": table,
        "pixel_classes": table,
        "official": None,
        "shared_frame": True,
        "scenes": {"train": [scene | {"name": "a"}], "val": [scene | {"name": "b"}]},
        "previews": {},
        "notes": [],
        "published": [],
        "rows": [
            make_row(output_directory, spec, f"{n}-{s}", s, rng, len(classes))
            for s in seeds
            for n, spec in enumerate(rows)
        ],
    }
    Run(**fields | changes).write(output_directory)
    return output_directory


def add_stress(output_directory, faults=("blur", "noise")):
    """Each level misclassifies another 10% of the correct points."""
    for index, entry in enumerate(load_leaderboards([output_directory])[0].finished):
        clean = entry.read_confusions("val")["all"].sum(axis=0)
        for fault, level in ((fault, level) for fault in faults for level in (1, 2)):
            matrix, error_count = clean.copy(), np.diagonal(clean) * level / 10
            matrix[:, :-1] -= np.diag(error_count)
            matrix[:, -1] += error_count
            result = {"format": FORMAT, "scores": entry.row.scores["val"], "fault": fault, "level": level}
            document = result | {"matrix": matrix.tolist()}
            build_once(
                output_directory / f"stress/{index}{level}{fault}",
                lambda path, record=document: write_json(path / RESULT_FILE, record),
            )


def load_content(*directories):
    (leaderboard,) = load_leaderboards(directories)
    return ReportContent(leaderboard)


def make_full_study(directory, classes=CLASSES):
    """Two runs, with every optional section: a sweep, a failure, stress and published figures."""
    rows = [RowSpec("geometry-mlp", 70, 5), RowSpec("res16unet", 65, 50), RowSpec("unet", 75, 40, unseen_recall=30)]
    for encoder, gain in (("resnet18", 0), ("facebook/dinov2-small", 6)):
        for method, recall in (("early-fusion", 82), ("late-fusion", 80)):
            rows.append(RowSpec(method, recall + gain, 90 + 50 * gain, f"encoder={encoder}", {"encoder": encoder}))
    rows.append(RowSpec("dino-fusion", 0, failure="fit dino-fusion: the loss is NaN"))
    figure = {"source": "A paper", "split": "val", "scope": "all", "method": "res16unet", "variant": ""}
    published = [figure | {"metric": "miou", "class": "", "value": 54.2}]
    published += [figure | {"metric": "iou", "class": name, "value": 50.0 + n} for n, name in enumerate(classes)]
    first = make_run(directory / "first", rows, classes=classes, published=published)
    add_stress(first)
    return [first, make_run(directory / "second", rows[:3], [0], classes, fingerprint="g", benchmark="other")]
