"""The keys of the review page, in a browser."""

import pytest

from pixpoint.reports.client.point_lists import Review
from pixpoint.reports.client.review import render_review_page
from pixpoint.scene import ClassSet


@pytest.mark.parametrize(
    ("name", "expected"), [("wire", ["1ground", "2wire", "oother"]), ("Other", ["1ground", "oOther"])]
)
def test_other_key_belongs_to_a_class_named_other(open_report, tmp_path, name, expected):
    classes = ClassSet.of({"ground": [2], name: [14]})
    (tmp_path / "review.html").write_text(render_review_page("site", classes, Review(checks=[], locations=[]), []))
    page = open_report(tmp_path, name="review.html")
    page.wait_for_selector("#keys button")
    assert page.locator("#keys button").all_inner_texts() == [*expected, "sskip", "uundo"]
    page.close()
