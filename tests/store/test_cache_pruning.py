"""A survey's cache entries are deleted once no survey or process needs them."""

from contextlib import suppress

import pytest

from pixpoint.store.cache import lock_cache, prune_superseded_entries


@pytest.fixture
def run_survey(tmp_path, monkeypatch):
    """Simulate a run that uses the entries with these digits. Return the digits of the entries that then exist."""
    monkeypatch.setenv("PIXPOINT_CACHE", str(tmp_path))

    def run(survey_name, digits, fails=False):
        with suppress(KeyboardInterrupt), prune_superseded_entries(tmp_path / survey_name) as used_entries:
            used_entries.update(tmp_path / "prepared" / (20 * digit) for digit in digits)
            for entry in used_entries:
                entry.mkdir(parents=True, exist_ok=True)
            if fails:
                raise KeyboardInterrupt
        return "".join(sorted(path.name[0] for path in (tmp_path / "prepared").iterdir()))

    return run


def test_entries_of_other_surveys_stay(run_survey):
    run_survey("first.yaml", "123")
    run_survey("second.yaml", "3")
    assert run_survey("first.yaml", "24") == "234"
    assert run_survey("second.yaml", "5") == "245"


def test_failed_or_concurrent_runs_defer_deletion(run_survey):
    run_survey("survey.yaml", "1")
    assert run_survey("survey.yaml", "2", fails=True) == "12"
    with lock_cache():
        assert run_survey("survey.yaml", "3") == "123"
    assert run_survey("survey.yaml", "4") == "4"
