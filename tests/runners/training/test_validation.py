import json
from itertools import islice

import numpy as np
import pytest

from pixpoint.runners.checkpoints import TrainedModel
from pixpoint.runners.training.validation import predict_voxel_labels
from pixpoint.scene import NO_LABEL
from pixpoint.store.ground_truth import GroundTruth
from tests.support import TINY, copy_survey, make_set_options, run_command


@pytest.mark.parametrize("name", ["res16unet", "deeplabv3plus"])
def test_validation_leaves_losses_unchanged_resumes_and_ends_at_the_final_score(
    name, make_trainer, smoke_fixture, tmp_path
):
    scene, changes = smoke_fixture.scene, {"steps": 5, "weight_averaging": 0.4}
    plain = make_trainer(name, **changes)
    first, second = (make_trainer(name, [scene], validate_every=2, **changes) for _ in range(2))
    list(plain.steps()), list(islice(first.steps(), 3))
    first._save(tmp_path / "resume")
    second.fit("", tmp_path / "resume", tmp_path / "curves")
    curve = second.get_training_record()["validation"]
    assert second.losses == plain.losses and [point["step"] for point in curve] == [2, 4, 5]
    assert next((tmp_path / "curves").iterdir()).read_bytes().count(b"validation/miou") == 2

    trained_model = TrainedModel(plain._batches.method, plain.model.eval(), {})
    labels, truth = (
        scene.to_raw(predict_voxel_labels(trained_model, scene.unlabelled)[0], NO_LABEL),
        GroundTruth.read(scene.labels).labels,
    )
    ious = [((labels == c) & (truth == c)).sum() / ((labels == c) | (truth == c)).sum() for c in range(3)]
    assert curve[-1]["miou"] == pytest.approx(100 * np.mean(ious))
    assert curve[-1]["oa"] == pytest.approx(100 * (labels == truth).mean())


def test_a_run_with_one_training_site_holds_out_a_validation_region(survey, tmp_path):
    description = copy_survey(survey, tmp_path / "survey", lambda description: description["scenes"].pop(0))
    arguments = "--methods", "res16unet", "--out", tmp_path / "run", *TINY, *make_set_options(validate_every=1)
    run_command("run", description, *arguments).assert_success()
    record = json.loads(next(tmp_path.glob("run/models/*/model.json")).read_text())
    assert [point["step"] for point in record["validation"]] == [1, 2]
