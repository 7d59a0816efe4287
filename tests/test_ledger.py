"""The ledger's audit must notice each kind of fault, or the tests that rely on it prove nothing."""

import pytest
from ledger import Account, Entry, audit


@pytest.mark.parametrize(
    ("numbers", "fault"),
    [
        ([0, 1, 2], None),
        ([0, 1, 2, 3], None),
        ([0, 1], "record 2, acknowledged at offset 2, is lost"),
        ([0, 1, 2, 2], "record 2 is doubled"),
        ([1, 0, 2], "record 0 at offset 1 is reordered"),
        ([0, 1, 3, 2], "record 2, acknowledged at offset 2, moved to offset 3"),
        ([0, 1, 2, 4], "record 4 at offset 3 was never sent"),
    ],
)
def test_audit(numbers, fault):
    account = Account(sent=4, acknowledged={0: 0, 1: None, 2: 2}, failed={3: "timed out"})
    faults = audit(account, [Entry(offset, number) for offset, number in enumerate(numbers)])
    if fault is None:
        assert faults == []
    else:
        assert any(fault in found for found in faults), faults
