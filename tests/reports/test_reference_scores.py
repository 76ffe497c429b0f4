"""The scores that a row is compared with: its clean score under `stress`, and the baseline."""

import pandas as pd
import pytest

from pixpoint.reports.confounders import find_undertrained_rows
from pixpoint.reports.sections import confounders, robustness
from pixpoint.store.stress import ELSEWHERE
from tests.reports.synthetic_runs import RowSpec, load_content, make_run


@pytest.mark.parametrize("fault", ["blur", "noise"])  # they sort before and after ELSEWHERE
def test_a_class_mapping_shifts_no_other_score(fault, tmp_path):
    records = [(fault, 1, 40, 50), (ELSEWHERE, "mapped", 70, 80), (ELSEWHERE, "winter", 30, 50)]
    records = [("unet", "", 0, *record) for record in sorted(records, key=lambda record: record[0])]
    frame = pd.DataFrame(records, columns=robustness.COLUMNS[:7])
    scores = load_content(make_run(tmp_path, [RowSpec("unet", 70)], [0])).main
    expected_columns = {
        fault: {"clean": 50, "1": 40},
        ELSEWHERE: {"clean (mapped)": 80, "mapped": 70, "clean (winter)": 50, "winter": 30},
    }
    for name, expected in expected_columns.items():
        table = robustness._build_level_table(scores, scores.ranked, name, robustness.average_seeds(frame, name))
        assert dict(zip(table.header[1:], [cell.value for cell in table.rows[0][1:]], strict=True)) == expected


def test_a_row_is_compared_with_the_baseline_of_its_label_fraction(tmp_path):
    recalls = {"geometry-mlp": (50, 80), "early-fusion": (60, 90), "res16unet": (40, 85)}
    rows = [
        RowSpec(method, recall, variant=f"label_fraction={fraction}", settings={"label_fraction": fraction})
        for method, values in recalls.items()
        for fraction, recall in zip((0.1, 1), values, strict=True)
    ]
    content = load_content(make_run(tmp_path, rows, [0]))
    assert list(find_undertrained_rows(content.main)) == [("res16unet", "label_fraction=0.1")]
    expected = content.main.get_mean(("geometry-mlp", "label_fraction=0.1"))
    assert f"against {expected:.1f}" in confounders.build_section(content).blocks[-1].text
