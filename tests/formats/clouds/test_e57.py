import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pixpoint.formats.clouds import read_cloud

pye57 = pytest.importorskip("pye57")
libe57 = pye57.libe57


def write_e57(path, scans):
    """Write `scans`, each a tuple (columns, rotation, white_level)."""
    with pye57.E57(str(path), "w") as file:
        image = file.image_file
        image.extensionsAdd("nor", "http://www.libe57.org/E57_NOR_surface_normals.txt")

        def make_node(children):
            node = libe57.StructureNode(image)
            for name, child in children.items():
                node.set(name, make_node(child) if isinstance(child, dict) else libe57.FloatNode(image, float(child)))
            return node

        for columns, rotation, white_level in scans:
            limits = {
                f"color{band}{bound}": white_level * (bound == "Maximum")
                for band in BANDS
                for bound in ("Minimum", "Maximum")
            }
            scan = make_node(
                {"pose": {"rotation": dict(zip("xyzw", rotation.as_quat(), strict=True))}, "colorLimits": limits}
            )
            points = libe57.CompressedVectorNode(
                image, make_node(dict.fromkeys(columns, 0)), libe57.VectorNode(image, True)
            )
            scan.set("points", points)
            file.data3d.append(scan)
            arrays = {name: np.array(values, float) for name, values in columns.items()}
            buffers = libe57.VectorSourceDestBuffer()
            for name, values in arrays.items():
                buffers.append(libe57.SourceDestBuffer(image, name, values, len(values), True, True))
            writer = points.writer(buffers)
            writer.write(len(values))
            writer.close()


BANDS = ("Red", "Green", "Blue")


def test_each_scan_has_its_own_pose_for_normals_and_its_own_colour_limits(tmp_path):
    rng = np.random.default_rng(0)
    xyz, normals, colours = rng.normal(size=(3, 3, 20, 3))
    colours = rng.random(colours.shape)
    scans = []
    for index, white_level in enumerate((1, 255, 4095)):
        rotation = Rotation.random(random_state=index)
        columns = dict(zip((f"cartesian{axis}" for axis in "XYZ"), rotation.inv().apply(xyz[index]).T, strict=True))
        columns |= zip((f"nor:normal{axis}" for axis in "XYZ"), rotation.inv().apply(normals[index]).T, strict=True)
        columns |= zip((f"color{band}" for band in BANDS), colours[index].T * white_level, strict=True)
        scans.append((columns, rotation, white_level))
    write_e57(tmp_path / "a.e57", scans)
    cloud = read_cloud(tmp_path / "a.e57")
    assert cloud.xyz == pytest.approx(np.vstack(xyz)) and cloud.normals == pytest.approx(np.vstack(normals), abs=1e-6)
    assert cloud.rgb == pytest.approx(np.vstack(colours) * 255, abs=1.01)
