"""The JAX settings that the command line makes and the library never does."""

import os

from geojax.cli.console import console


def configure(distributed: bool) -> None:
    """Use one CPU device per core and a compilation cache, unless the environment says otherwise.

    With `distributed`, join the other processes of the job first.
    """
    import jax
    import platformdirs

    settings, flags = jax.config.values, os.environ.get("XLA_FLAGS", "")
    if settings["jax_num_cpu_devices"] < 0 and "device_count" not in flags:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        jax.config.update("jax_num_cpu_devices", cores)
    if settings["jax_compilation_cache_dir"] is None:
        cache = platformdirs.user_cache_path("geojax") / "xla"
        jax.config.update("jax_compilation_cache_dir", str(cache))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    if distributed:
        _join()


def _join() -> None:
    import jax

    # JAX reads the coordinator's address itself, and all three values from SLURM or Open MPI.
    count, index = os.environ.get("JAX_NUM_PROCESSES"), os.environ.get("JAX_PROCESS_ID")
    jax.distributed.initialize(
        num_processes=None if count is None else int(count),
        process_id=None if index is None else int(index),
        cluster_detection_method="deactivate" if count and index else None,
    )
    console.quiet = jax.process_index() > 0
