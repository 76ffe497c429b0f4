"""A name at the start of a Markdown paragraph is neither a heading nor a list item."""

import pytest

from pixpoint.reports.render.table import escape_markdown


@pytest.mark.parametrize(("text", "expected"), [("## net", r"\## net"), ("- net", r"\- net"), ("2. net", r"2\. net")])
def test_a_leading_marker_is_escaped(text, expected):
    assert escape_markdown(text) == expected


@pytest.mark.parametrize("text", ["#", "-", "-1.0 to 2.0", "+3.2", "12.5 ± 0.3"])
def test_numeric_cells_are_unchanged(text):
    assert escape_markdown(text) == text
