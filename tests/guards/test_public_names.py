"""What users have written goes on working: names, arguments, defaults, flags and passes."""

import pytest

import hcl
from tests.guards.public_names import facts, recorded


def test_nothing_public_is_removed_or_changed():
    assert sorted(recorded() - facts()) == []


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        (lambda data, dtype=None, order="C": 0, True),
        (lambda data, kind=None: 0, False),
        (lambda data, dtype="int8": 0, False),
        (lambda data, order="C", dtype=None: 0, False),
        (lambda data, dtype=None, *, order: 0, False),
    ],
)
def test_the_record_allows_only_additions(function, is_compatible, monkeypatch):
    monkeypatch.setattr(hcl, "asarray", function)
    assert (recorded() <= facts()) == is_compatible
