import numpy as np
import pytest
from scipy.spatial import cKDTree

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.errors import InputError
from pixpoint.formats.images import get_pixel_values, read_mask_values
from pixpoint.geometry.views.visibility import Surface
from pixpoint.preparation.scenes import prepare_scene
from pixpoint.runners.workspace import Workspace
from pixpoint.scene import NO_LABEL
from pixpoint.store.keys import hash_scene
from tests.support import copy_survey, edit_las


def load_scenes(path):
    return load_recipe(str(path)).dataset.scenes()


def test_description_accepts_formatting_variants(survey, tmp_path):
    original_path = copy_survey(survey, tmp_path / "Église du nord")
    text = original_path.read_text().replace("split: val", "Split: Validation").replace("classes:", "\n\nCLASSES:")
    text = text.replace("train-1/cloud.las", "TRAIN-1\\Cloud.LAS").replace("classification", "Classification")
    variant_path = original_path.with_name("loose.yml")
    variant_path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert [*map(hash_scene, load_scenes(variant_path))] == [*map(hash_scene, load_scenes(survey))]


def test_class_names_and_ids_stay_as_typed(tmp_path):
    (tmp_path / "dataset.yaml").write_text(
        "classes: {no: 010, 2024: '3, 4', Null zone: [300]}\nscenes: [{cloud: a.las}]"
    )
    classes = load_recipe(str(tmp_path)).dataset.classes
    assert classes.table() == {"no": [10], "2024": [3, 4], "Null zone": [300]}
    assert classes.to_raw(classes.to_index(np.array([4, 300, 0, 1, 255]), "")).tolist() == [3, 300, 255, 255, 255]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(label_feild="x"), "Did you mean 'label_field'"),
        (lambda d: d["scenes"][0].update(imges="x"), "scene 1: Unknown setting 'imges'"),
        (lambda d: d["scenes"][0].pop("split"), "give its split"),
        (lambda d: d["scenes"][0].pop("cameras"), "go together"),
        (lambda d: d["scenes"][0].pop("images"), "need their images"),
        (lambda d: d["scenes"][1].update(name="train-1"), "2 scenes are named"),
        (lambda d: d.update(classes={"a": [1], "b": [1]}), "listed twice"),
        (lambda d: d.update(classes={"a": [1], "b": [255]}), "no label"),
        (lambda d: d.update(classes=["a", "a"]), "distinct"),
    ],
)
def test_bad_description_names_its_error(survey, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        load_scenes(copy_survey(survey, tmp_path / "s", change))


def test_ids_outside_the_table_are_rejected_unless_ignored(survey, tmp_path):
    with pytest.raises(InputError, match=r"cloud.las: label ids 9, 10 are not in the class table"):
        load_scenes(copy_survey(survey, tmp_path / "a", lambda d: d.update(classes=d["classes"][:9])))[0].read_cloud()
    path = copy_survey(survey, tmp_path / "b", lambda d: d.update(classes=d["classes"][:9], ignore=[9, 10]))
    assert NO_LABEL in load_scenes(path)[0].read_cloud().labels


@pytest.mark.parametrize("masks", [True, False])
def test_auto_split_keeps_a_buffer_and_excludes_held_out_points_from_training_masks(survey, tmp_path, masks):
    def keep_one_scene(description):
        description.update(scenes=[description["scenes"][0] | {"split": "auto"}], buffer="0,5")
        if not masks:
            description["scenes"][0].pop("masks")

    path = copy_survey(survey, tmp_path / "s", keep_one_scene)
    workspace = Workspace(load_recipe(str(path)))
    train, val = workspace.scenes.values()
    cloud, held_out = train.read_cloud(), val.read_cloud().member
    assert 0.2 < held_out.mean() < 0.3 and cloud.member.mean() > 0.6
    assert cKDTree(cloud.xyz[held_out, :2]).query(cloud.xyz[cloud.member, :2])[0].min() >= 0.5

    (first_directory := tmp_path / "first").mkdir()
    prepare_scene(train, workspace.preparation, first_directory)
    surface, is_held_out_labelled, is_training_labelled = Surface(cloud.xyz), [], []
    for index, view in enumerate(train.views):
        correspondences = surface.find_visible_points(view)
        pixel_labels = get_pixel_values(
            read_mask_values(first_directory / f"labels/masks/{index}.png"),
            correspondences.uv / (view.camera.width, view.camera.height),
        )
        is_held_out_labelled += (pixel_labels[held_out[correspondences.point]] != NO_LABEL).tolist()
        is_training_labelled += (pixel_labels[cloud.member[correspondences.point]] != NO_LABEL).tolist()
    assert (
        np.mean(is_held_out_labelled) < 0.08 and np.mean(is_training_labelled) > 0.9
    )  # far points share pixels across the buffer

    edit_las(
        path.parent / "train-1/cloud.las",
        lambda las: setattr(las, "classification", np.where(held_out, 3, las.classification)),
    )
    (second_directory := tmp_path / "second").mkdir()
    prepare_scene(train, workspace.preparation, second_directory)
    for file in [
        *first_directory.glob("labels/masks/*"),
        first_directory / "labels/training.h5",
        first_directory / "inputs/scene.h5",
    ]:
        assert file.read_bytes() == (second_directory / file.relative_to(first_directory)).read_bytes()
