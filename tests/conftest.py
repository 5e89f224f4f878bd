import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public cohorts, which is not part of the repository."""
    if "FASMTFL_DATA" not in os.environ:
        pytest.skip("FASMTFL_DATA is not set")
    return Path(os.environ["FASMTFL_DATA"])


# A shell's background job starts with Ctrl-C ignored, and the tests of it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
