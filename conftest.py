"""Settings and fixtures for the tests and the doctests."""

import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_num_cpu_devices", 4)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_dir():
    """The folder that holds `reference/` and `data/`."""
    return Path(os.environ["GEOJAX_REFERENCE_DIR"])


@pytest.fixture
def x64():
    """Run the test in float64."""
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def pytest_runtest_setup(item):
    if item.get_closest_marker("reference") and not os.environ.get("GEOJAX_REFERENCE_DIR"):
        pytest.skip("GEOJAX_REFERENCE_DIR is not set")
