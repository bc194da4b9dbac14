import pytest

from tests.support import faults


@pytest.mark.slow
@pytest.mark.ray
def test_each_kind_of_fault_loses_nothing_and_repeats_nothing(s3):
    tally = faults.run(s3, ingest_faults=4, train_faults=1, seed=1)
    assert sorted(tally[kind] for kind in faults.KINDS) == [1, 1, 1, 2]
    assert tally["clips kept over a restart"] > 0
