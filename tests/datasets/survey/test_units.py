"""Another unit of length is distinguished from another density."""

import laspy
import numpy as np
import pytest
import yaml

from pixpoint.datasets.survey import Survey
from pixpoint.datasets.units import ScaleProfile, find_unit_mismatch
from pixpoint.errors import InputError
from pixpoint.settings import Settings
from tests.support import SyntheticSite, write_las

FOOT = 0.3048


def test_profile_matches_worked_values():
    """A grid with a step of 0.25, and heights uniform on [0, 6], which differ by 6 / 3 on average."""
    xy = np.mgrid[0:64:0.25, 0:64:0.25].reshape(2, -1).T
    profile = ScaleProfile.measure(np.column_stack([xy, np.random.default_rng(0).uniform(0, 6, len(xy))]))
    assert profile.spacing == pytest.approx(0.25, rel=0.05)
    assert profile.relief == pytest.approx([2] * len(profile.relief), rel=0.05)


@pytest.mark.parametrize("path", ["ign-lidarhd/test_data_77055_627760_LA93_IGN69.laz", "pandaset/001/cloud.laz"])
def test_unit_is_distinguished_from_density(path, real_data):
    xyz = laspy.read(real_data / path).xyz
    xyz = np.random.default_rng(0).permutation(xyz - xyz.min(axis=0))
    reference = ScaleProfile.measure(xyz)
    for name, length in {"feet": FOOT, "centimetres": 0.01, "millimetres": 0.001}.items():
        profile = ScaleProfile.measure(xyz / length)
        assert f"{name} against metres" in find_unit_mismatch(profile, None, reference, None)
        assert f"metres against {name}" in find_unit_mismatch(reference, None, profile, None)
    for step in (2, 4, 11, 30):  # A step of 11 gives the spacing of feet.
        sparse = ScaleProfile.measure(xyz[::step])
        assert find_unit_mismatch(sparse, None, reference, None) is None
        assert find_unit_mismatch(reference, None, sparse, None) is None


@pytest.mark.parametrize(("origin", "spacing"), [((0, 0, 0), 0.3), ((770_000, 6_277_000, 0), 0.1)])
def test_scenes_in_different_units_are_rejected_until_stated(origin, spacing, tmp_path):
    """At map coordinates, the unit is detected from the location even when the density is ambiguous."""
    second = SyntheticSite(1, spacing=spacing).xyz + origin
    write_las(tmp_path / "a.las", SyntheticSite(0, spacing=0.3).xyz + origin)
    write_las(tmp_path / "b.las", second / FOOT)

    def read_sites(**options):
        scenes = [{"cloud": "a.las", "units": "m"}, {"cloud": "b.las", **options}]
        (tmp_path / "dataset.yaml").write_text(yaml.safe_dump({"classes": ["a", "b"], "scenes": scenes}))
        return Survey(tmp_path, Settings()).sites()

    with pytest.raises(InputError, match=r"b\.las seems to be in another unit.*feet against metres"):
        read_sites()
    assert read_sites(units="ft")[1].tiles[0].source.read().xyz == pytest.approx(second, abs=1e-3)
