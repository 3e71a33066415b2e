"""Shared test set-up: seeded property tests, and skips for what this machine lacks."""

import contextlib
import gc
import json
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("nvcc") and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    if item.get_closest_marker("gpu"):
        from ggml_edu import cuda

        if not cuda.backend().is_gpu:
            pytest.skip("needs a GPU")


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Compiled kernels stay cached, in millions of objects. Keep the collector from walking them again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def sanitize():
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")

    def sanitize(tool, *arguments):
        """Run Python on the GPU under one of compute-sanitizer's tools, which must find nothing. Returns the output."""
        options = ["--tool", tool, "--error-exitcode", "1", "--target-processes", "application-only"]  # and not nvcc
        command = ["compute-sanitizer", *options, sys.executable, *arguments]
        run = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GGML_EDU_BACKEND": "gpu"})
        assert run.returncode == 0 and "0 errors" in run.stdout, run.stdout[-3000:] + run.stderr[-3000:]
        return run.stdout

    return sanitize


@pytest.fixture(scope="session")
def wait_for_server():
    def wait_for_server(runtime, process):
        """What a Jupyter server writes about itself, once it listens: it writes that first."""
        deadline = time.monotonic() + 180
        while process.poll() is None and time.monotonic() < deadline:
            for path in runtime.glob("jpserver-*.json"):
                with contextlib.suppress(json.JSONDecodeError, ConnectionRefusedError):
                    server = json.loads(path.read_bytes())
                    socket.create_connection(("127.0.0.1", server["port"])).close()
                    return server
            time.sleep(0.1)
        pytest.fail("JupyterLab did not start")

    return wait_for_server
