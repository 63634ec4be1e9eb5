import pytest

from agentguard import InputError
from agentguard.traces.conversation import iso
from agentguard.traces.formats.times import seconds_of


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("20260314", "2026-03-14T00:00:00Z"),
        ("20260314100000", "2026-03-14T10:00:00Z"),
        ("2026-03-14 10:00 PST", "2026-03-14T18:00:00Z"),
        ("2026-03-14 10:00 UTC+2", "2026-03-14T08:00:00Z"),
        ("Sat Mar 14 2026 10:00:00 GMT+0200 (Eastern European Time)", "2026-03-14T08:00:00Z"),
        ("01.02.2026", "2026-02-01T00:00:00Z"),
        ("March 14", None),
        ("10:00", None),
    ],
)
def test_a_time_is_read_as_it_was_meant(written, meant):
    seconds = seconds_of(written)
    assert (seconds and iso(seconds)) == meant


@pytest.mark.parametrize("written", ["01/02/2026", "2026-03-14 10:00 IST"])
def test_an_ambiguous_time_is_not_guessed(written):
    with pytest.raises(InputError, match="write it as"):
        seconds_of(written)
