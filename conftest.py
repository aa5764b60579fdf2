"""Settings and fixtures for the tests and the doctests."""

import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_num_cpu_devices", 4)

# Tests and the processes that they start compile many of the same programs.
_CACHE = os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", f"{Path(__file__).parent}/.pytest_cache/xla"
)
jax.config.update("jax_compilation_cache_dir", _CACHE)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)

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
