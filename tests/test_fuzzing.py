"""A few seeds of the fuzzer for each parser, and those that once found a fault."""

import pytest

from fuzz.targets import TARGETS, attempt

FINDINGS = {"table": [160], "log-parquet": [29, 169, 354], "manifest": [149, 311]}


@pytest.mark.parametrize("target", TARGETS)
def test_a_damaged_file_gives_a_result_or_our_error(target):
    assert attempt(target, None)
    for seed in [*range(12), *FINDINGS.get(target, [])]:
        attempt(target, seed)  # It raises anything else.
