"""Fixtures for tests that start processes."""

import os
import socket
import subprocess
import sys

import pytest

from geojax.cli import runtime

# Importing it to look for doctests would register its model for every test.
collect_ignore = ["cli/own_model.py"]


@pytest.fixture
def in_process(monkeypatch):
    """Let commands run in this process, where JAX has started and cannot be configured again."""
    monkeypatch.setattr(runtime, "configure", lambda distributed: None)


@pytest.fixture
def spawn():
    """Start Python with these arguments on the CPU. Whatever is left running is killed."""
    started = []

    def start(*arguments, env=(), **options):
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env={**os.environ, "JAX_PLATFORMS": "cpu", **dict(env)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture
def spawn_pair(spawn):
    """Start the two processes of a distributed job on the loopback address."""

    def start(*arguments):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        env = {
            "JAX_COORDINATOR_ADDRESS": address,
            "JAX_COORDINATOR_BIND_ADDRESS": address,
            "JAX_NUM_PROCESSES": "2",
            "JAX_NUM_CPU_DEVICES": "1",
        }
        return [spawn(*arguments, env=env | {"JAX_PROCESS_ID": str(i)}) for i in range(2)]

    return start
