import tracemalloc

import numpy as np
import psutil

from pixpoint.store.arrays import map_arrays, write_arrays


def test_any_number_of_scenes_keeps_few_files_open(tmp_path):
    paths = [tmp_path / f"{number}.h5" for number in range(200)]
    for number, path in enumerate(paths):
        write_arrays(path, {"rows": np.full((3, 2), number, np.int16), "none": np.empty(0)})
    initial_descriptor_count = psutil.Process().num_fds()
    for _ in range(2):
        assert [map_arrays(path)["rows"].sum() for path in paths] == list(range(0, 1200, 6))
    assert psutil.Process().num_fds() - initial_descriptor_count <= 16


def test_taking_a_few_rows_does_not_copy_a_mapped_array(tmp_path):
    write_arrays(tmp_path / "a.h5", {"odd": np.zeros(100_001, np.uint8), "wide": np.zeros((500_000, 3))})
    wide = map_arrays(tmp_path / "a.h5")["wide"]
    tracemalloc.start()
    np.take(wide, [1, 2], axis=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < wide.nbytes / 100
