import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public research data, which is not part of the repository."""
    folder = os.environ.get("ACTIONREC_TEST_DATA")
    if not folder:
        pytest.skip("set ACTIONREC_TEST_DATA to run tests on real data")
    return Path(folder).resolve()
