"""Every kernel compiles with NVIDIA's compiler, without a warning, for the oldest GPU we support and for the H100."""

import dataclasses
import re
import subprocess

import pytest

from ggml_edu import cuda, ops
from ggml_edu.bench.paper import NOWHERE
from ggml_edu.emulator import compile_source
from ggml_edu.emulator.pycuda.function import Module
from ggml_edu.ops import flash_attn, mul_mat
from ggml_edu.ops.core import call, cub, examples, launch
from ggml_edu.ops.core.launch import KERNELS
from ggml_edu.tensor.element_types import F16, Q8_0

pytestmark = pytest.mark.nvcc


@pytest.mark.parametrize("name", [*ops.all_ops(), "bench/limits"])
@pytest.mark.parametrize(
    "flags",
    [["-arch=sm_75"], ["-arch=sm_90", "-DINDEX=uint64_t", "-DWIDTH=1", "-DITEMS=4", "-DSUM=double"]],
    ids=" ".join,
)
def test_compiles(name, flags, tmp_path):
    command = ["nvcc", "-cubin", "-std=c++17", *flags, KERNELS / f"{name}.cu", "-o", tmp_path / "kernel.cubin"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.parametrize(
    ("name", "flags"),
    [("tiles", "-arch=sm_75 -DTYPE=q4_0 -DUNIT=2"), ("columns", "-arch=sm_75"), ("tuned", "-arch=sm_80 -DEXPERTS=1")],
)
def test_the_kernels_for_many_columns_compile(name, flags, tmp_path):
    test_compiles(f"mul_mat/{name}", [*flags.split(), f"-I{KERNELS}"], tmp_path)


@pytest.mark.skipif(cuda.backend().is_gpu, reason="a GPU runs nvcc's code in every test")
@pytest.mark.parametrize(
    ("name", "example", "kernel"),
    [
        ("mul_mat", mul_mat.linear(192, 35, 19, Q8_0, F16), "mul_mat_tiled"),
        ("flash_attn", flash_attn.layer(64, 2, 1, 70, 17), "flash_attn_tensor_cores"),
    ],
    ids=["mul_mat", "flash_attn"],
)
def test_the_tensor_cores_are_right_in_nvccs_own_ptx(check, monkeypatch, tmp_path, name, example, kernel):
    """The emulator's compiler is clang, and nvcc might order the same inline PTX differently."""
    launched = []

    def prepared(backend, file, options, symbol, formats):
        flags = ["-ptx", "-std=c++17", "-arch=sm_90", f"-I{KERNELS}", *options]
        ptx = tmp_path / f"{file.replace('/', '_')}.ptx"
        if not ptx.exists():
            subprocess.run(["nvcc", *flags, KERNELS / f"{file}.cu", "-o", ptx], check=True)
        program = compile_source(f'#include "{file}.cu"\n', options=["-std=c++17", *options], include_dirs=[KERNELS])
        launched.append(symbol)
        return Module(dataclasses.replace(program, ptx=ptx.read_text())).get_function(symbol).prepare(formats)

    monkeypatch.setattr(launch, "_prepared", prepared)
    monkeypatch.setattr(call, "_warm", {})
    check(name, *examples.random_inputs(ops.find(name), example))
    assert kernel in launched


def test_a_static_kernel_is_found_under_nvccs_name_for_it(tmp_path):
    """ggml declares its kernels static, so learners do too."""
    source = "static __global__ void hidden(float* x, long n) {}\n__global__ void plain(const char* x) {}"
    (tmp_path / "kernel.cu").write_text(source)
    subprocess.run(["nvcc", "-ptx", "-w", "kernel.cu"], cwd=tmp_path, check=True)
    entries = set(re.findall(r"\.entry (\w+)", (tmp_path / "kernel.ptx").read_text()))
    assert {launch.symbol_on(NOWHERE, symbol) for symbol in compile_source(source).parameters} == entries


def test_the_cub_wrapper_builds_once(monkeypatch, tmp_path):
    monkeypatch.setenv("GGML_EDU_CACHE_DIR", str(tmp_path))
    library = cub.build(KERNELS / "cub" / "reduce.cu", "sm_75")
    built = library.stat().st_mtime_ns
    assert library.is_relative_to(tmp_path) and b"cub_sum" in library.read_bytes()
    assert cub.build(KERNELS / "cub" / "reduce.cu", "sm_75").stat().st_mtime_ns == built
