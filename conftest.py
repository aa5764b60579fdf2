"""Settings and fixtures for the tests and the doctests."""

import gc
import os
import signal
from pathlib import Path

# A second BLAS thread would only spin on the core that another worker needs. NumPy reads this once.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import pytest
from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import settings

jax.config.update("jax_num_cpu_devices", 4)

# A shell starts background jobs with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Keep the tests out of the user's own cache.
_SCRATCH = Path(__file__).parent / ".pytest_cache"
os.environ["XDG_CACHE_HOME"] = str(_SCRATCH / "user")

# Tests and the processes that they start compile many of the same programs.
_CACHE = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_SCRATCH / "xla"))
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


@pytest.fixture
def bucket(monkeypatch):
    """A gs:// address whose files are held in memory, so that nothing is contacted."""

    class InMemory(MemoryFileSystem):
        store, pseudo_dirs, cachable = {}, [""], False

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(str(path).removeprefix("gs:/"))

    files = InMemory()
    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", lambda name: files)
    monkeypatch.setattr(backend, "tf_backend", backend.fsspec_backend)
    return "gs://in-memory"


def pytest_collection_finish():
    # Tracing makes millions of objects, and each collection would go through the libraries' too.
    gc.freeze()
    gc.set_threshold(100_000)


def pytest_runtest_setup(item):
    # Most of a test is compilation, and half of that is LLVM's optimiser. It is kept wherever
    # rounding is what is tested, as it fuses multiplications with additions and reorders sums.
    quick = not (item.get_closest_marker("optimised") or item.path.parent.name == "ball_tree")
    jax.config.update("jax_disable_most_optimizations", quick)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(quick)
    if item.get_closest_marker("reference") and not os.environ.get("GEOJAX_REFERENCE_DIR"):
        pytest.skip("GEOJAX_REFERENCE_DIR is not set")


def pytest_runtest_teardown(item, nextitem):
    # Each compiled program holds memory mappings, of which Linux allows a process 65,530.
    if nextitem and nextitem.path.parent != item.path.parent:
        jax.clear_caches()
