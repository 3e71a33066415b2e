"""mul_mat and mul_mat_id with many columns: the tiled rungs, and each tile that rung tuned may choose."""

import dataclasses
import re
import subprocess

import numpy as np
import pytest

import ggml_edu as ge
from ggml_edu import cuda, ops
from ggml_edu.bench.paper import NOWHERE, PaperDevice, paper_tensor
from ggml_edu.emulator import compile_source
from ggml_edu.ops import mul_mat, mul_mat_id
from ggml_edu.ops.core import accuracy, call, examples, launch, product_tiles
from ggml_edu.ops.core.op import Example, RungLimit
from ggml_edu.tensor.element_types import F16, F32, I32, Q4_0, Q8_0

OP = ops.find("mul_mat")
TILED_RUNGS = ("shared", "registers", "tensor_cores", "pipelined", "tuned")
MENUS = {F32: product_tiles.FLOAT_TILES, F16: product_tiles.HALF_TILES, Q8_0: product_tiles.QUANTIZED_TILES}


class T4(PaperDevice):
    sm_count = 40
    most_shared_bytes = 64 * 1024


def inputs_of(src0, src1, *types, view="contiguous"):
    return examples.random_inputs(OP, Example([src0, src1], types=types), view)[0]


def tuned_launch(device, kind, k, m, n):
    tensors = paper_tensor(F32, (m, n)), paper_tensor(kind, (k, m)), paper_tensor(F32, (k, n))
    return mul_mat.plan_tuned(device, *tensors)[-1]


@pytest.fixture
def only_tile(monkeypatch):
    """Makes rung tuned use one tile whatever the shape."""

    def only_tile(tile):
        monkeypatch.setattr(call, "_warm", {})
        monkeypatch.setattr(product_tiles, "are_worthwhile", lambda *_: True)
        monkeypatch.setattr(product_tiles, "tile_for", lambda on, src0, *_: product_tiles.fitted(on, tile, src0.type))

    return only_tile


@pytest.mark.parametrize("rung", TILED_RUNGS)
def test_a_rung_is_right_past_the_edges_of_its_tiles(check, rung):
    k = 40 if rung in ("shared", "registers") else 200  # more slices than the rung has stages
    check("mul_mat", inputs_of((k, 70), (k, 67), F16, F16), rung=rung, padding=2)


@pytest.mark.parametrize("rung", TILED_RUNGS[2:])
def test_tensor_cores_take_a_tiny_batch(check, rung):
    check("mul_mat", inputs_of((3, 1, 2), (3, 9, 4, 2), F16), rung=rung, padding=2)


def each_tile():
    """The emulator takes the largest tile of each type, and one with narrow warps. A GPU has time for them all."""
    for kind, menu in MENUS.items():
        for tile in menu:
            marks = [] if tile is menu[0] or (kind, tile) == (F16, menu[-3]) else [pytest.mark.gpu]
            yield pytest.param(kind, tile, marks=marks, id=f"{kind}-{tile.columns}x{tile.rows}")


@pytest.mark.parametrize(("kind", "tile"), list(each_tile()))
def test_each_tile_is_right_past_its_edges_and_has_no_bank_conflicts(check, only_tile, kind, tile):
    if not product_tiles.fitted(launch.Device(cuda.backend()), tile, kind).has_enough_stages:
        pytest.skip("this GPU has too little shared memory for the tile")
    only_tile(tile)
    k = {F32: 52, F16: 64 * tile.stages + 8, Q8_0: 512}[kind]  # enough to use a stage again
    inputs = inputs_of((k, tile.rows + 2), (k, tile.columns - 3), kind, F32 if kind == F32 else F16)
    check("mul_mat", inputs, padding=2)
    k = 256 if kind == Q8_0 else 8
    (trace,) = ops.trace_rung("mul_mat", "tuned", *inputs_of((k, 2), (k, 9), kind, inputs[1].type))
    assert trace.counters["bank_conflicts"] == 0


@pytest.mark.parametrize(
    ("kind", "k", "unit"),
    [(F16, 134, 4), (Q4_0, 512, 16), (Q8_0, 192, 4), (Q4_0, 160, 2), (F32, 37, 4)],
    ids=str,
)
def test_tuned_copies_weights_in_the_widest_unit_that_suits_them(check, only_tile, kind, k, unit):
    only_tile(MENUS[F32 if kind == F32 else F16][-1])
    inputs = inputs_of((k, 35), (k, 19), kind)
    assert product_tiles.copy_unit(inputs[0].to_device()) == unit
    check("mul_mat", inputs)


def test_the_bands_of_columns_cover_a_batch(check, monkeypatch, only_tile):
    only_tile(product_tiles.HALF_TILES[-1])
    monkeypatch.setattr(mul_mat, "BAND", 2)
    check("mul_mat", inputs_of((8, 34, 1, 2), (8, 75, 2, 2), F16, F32, view="permuted"))


@pytest.mark.parametrize(("rung", "kind"), [("pipelined", F16), ("tuned", Q4_0)], ids=str)
@pytest.mark.skipif(cuda.backend().is_gpu, reason="a GPU runs only its own architecture")
def test_the_path_of_a_t4(check, monkeypatch, only_tile, rung, kind):
    only_tile(dataclasses.replace(product_tiles.HALF_TILES[-1], stages=2))
    defines = product_tiles.defines
    monkeypatch.setattr(
        product_tiles, "defines", lambda **constants: ("-arch=sm_75", *defines(**constants))["TYPE" not in constants :]
    )
    inputs = inputs_of((192, 34), (192, 19), kind)
    check("mul_mat", inputs, rung=rung)
    assert set(ops.trace_rung("mul_mat", rung, *inputs)[-1].requests["instruction"]) == {"", "ldmatrix"}


@pytest.mark.parametrize("kind", mul_mat.TYPES, ids=str)
def test_the_tiles_fit_a_t4_and_fill_an_h100(kind):
    for k, m, n in [*mul_mat.LARGE_SHAPES, (576, 1536, 512), (1536, 576, 512), (4096, 4096, 48)]:
        assert tuned_launch(T4(NOWHERE), kind, k, m, n).shared <= 64 * 1024
        planned = tuned_launch(PaperDevice(NOWHERE), kind, k, m, n)
        assert planned.kernel == "mul_mat_tiled" and planned.grid[0] >= 132 // 2


@pytest.mark.parametrize(
    ("kind", "m", "n"), [(Q8_0, 4096, 8), (F16, 4096, 8), (F32, 8192, 31), (F32, 32, 512)], ids=str
)
def test_few_columns_and_small_float_products_stay_with_the_mat_vec(kind, m, n):
    assert tuned_launch(PaperDevice(NOWHERE), kind, 1024, m, n).kernel == "mul_mat_tuned"


def test_each_rung_removes_the_cost_that_it_names():
    inputs = inputs_of((64, 64), (64, 64), F16, F16)
    shared, registers, tensor_cores, pipelined = (
        ops.trace_rung("mul_mat", rung, *inputs)[-1].counters for rung in TILED_RUNGS[:-1]
    )
    assert shared["global_load_bytes"] * 32 == 64**3 * (2 + 4)  # a half and a float for each multiply-add
    assert registers["shared_load_bytes"] * 4 == shared["shared_load_bytes"]
    assert tensor_cores["mmas"] == pipelined["mmas"] == 64**3 // 2048
    assert tensor_cores["bank_conflicts"] > 0 == pipelined["bank_conflicts"] == registers["bank_conflicts"]


@pytest.mark.parametrize("kind", [F16, Q8_0], ids=str)
def test_columns_keep_their_precision_outside_the_range_of_halves(check, kind):
    src0, src1 = inputs_of((96, 6), (96, 9), kind)
    sizes = np.float32([0, 1e-36, 1e-20, 1e-6, 1, 7e4, 1e10, 1e20, 1e36])[:, None]
    x = src1.numpy() * sizes
    exact = x.astype(np.float64) @ src0.numpy().T.astype(np.float64)
    assert (np.abs(check("mul_mat", [src0, x])[0, 0] - exact) <= 5e-3 * sizes).all()


def test_nan_and_infinity_reach_their_own_column_only():
    x = np.full((9, 20), 1e6, np.float32)
    x[1, 3], x[2, 19] = np.nan, -np.inf
    result = ge.mul_mat(np.ones((6, 20), np.float16), x).numpy()
    np.testing.assert_allclose(result, x.sum(1, keepdims=True).repeat(6, 1), rtol=1e-3)


def test_float32_is_not_rounded_by_the_rungs_for_tensor_cores():
    x = np.full((9, 1), 1 + 2.0**-20, np.float32)
    for rung in TILED_RUNGS[2:]:
        assert (ge.mul_mat(x, np.ones((9, 1), np.float32), rung=rung).numpy() == x[0]).all()


def test_the_tolerance_admits_a_drifting_sum_but_not_a_lost_element(check):
    k = 4096
    check("mul_mat", [np.full((2, k), 0.1, np.float16), np.full((9, k), 0.7, np.float16)])
    check("mul_mat", [ge.quantize(np.full((2, 1024), 0.1), "q8_0"), np.full((9, 1024), 0.7)])
    src0, src1 = inputs_of((k, 16), (k, 9), F16, F16)
    x = src1.numpy().astype(np.float32)
    x[:, -1] = 0
    assert accuracy.expected(OP, [src0, src1]).worst_error(x @ src0.numpy().T) > 1


def test_a_trace_calls_the_buffers_by_their_names():
    _, trace = ops.trace_rung("mul_mat", "tensor_cores", *inputs_of((8, 2), (8, 9), F16))
    assert {"src0", "converted", "dst"} <= {buffer.name for buffer in trace.buffers}


def test_a_lower_rung_refuses_more_matrices_than_its_grid_holds():
    with pytest.raises(RungLimit, match="fewer than 65,536"):
        ge.mul_mat([1], np.zeros((2**16, 1, 1), np.float32), rung="shared")


def experts_and_columns(kind, n_inputs, n_tokens, view="contiguous"):
    case = Example([(64, 34, 4), (64, n_inputs, n_tokens), (2, n_tokens)], integers_below=4, types=[kind])
    return examples.random_inputs(ops.find("mul_mat_id"), case, view)[0][:2]


@pytest.mark.parametrize(("kind", "n_inputs", "view"), [(Q4_0, 1, "padded"), (F16, 2, "permuted"), (F32, 2, "padded")])
def test_tokens_are_grouped_by_expert(check, only_tile, kind, n_inputs, view):
    only_tile(MENUS[F32 if kind == F32 else F16][-1])
    ids = np.random.default_rng(0).choice(np.int32([0, 2, 2, 2, 3]), (60, 3))[:, :2]  # expert 1 gets no token
    check("mul_mat_id", [*experts_and_columns(kind, n_inputs, 60, view), ids], padding=3)


def test_grouping_reads_each_expert_once_for_each_run_of_tokens(only_tile):
    only_tile(product_tiles.HALF_TILES[-1])
    ids = np.int32([[0, 3]] * 16)
    traces = ops.trace_rung("mul_mat_id", "tuned", *experts_and_columns(F16, 1, 16), ids)
    assert [trace.kernel for trace in traces] == ["mul_mat_id_sort", "mul_mat_id_gather", "mul_mat_id_tiled"]
    assert traces[-1].counters["mmas"] == 2 * 2 * (16 * 32 * 64 // 2048)  # two experts, of two tiles each


def test_a_bad_id_among_grouped_tokens_fills_only_its_row_with_nan():
    ids = np.int32([[1, 0]] * 12)
    ids[2, 0], ids[7, 1] = 2, -1
    weights = np.float16([1, 2])[:, None, None] * np.ones((2, 34, 64), np.float16)
    result = ge.mul_mat_id(weights, np.ones((12, 1, 64)), cuda.gpuarray.to_gpu(ids)).numpy()
    wanted = np.select([ids == 0, ids == 1], [64, 128], np.nan)
    np.testing.assert_array_equal(result, wanted[..., None].repeat(34, axis=2))


def test_a_few_tokens_are_not_sorted():
    tensors = [paper_tensor(F32, (512, 8, 8)), paper_tensor(F16, (1024, 512, 4)), paper_tensor(F32, (1024, 1, 8))]
    (planned,) = mul_mat_id.plan_tuned(PaperDevice(NOWHERE), *tensors, paper_tensor(I32, (8, 8)))
    assert planned.kernel == "mul_mat_id_tuned"


@pytest.mark.parametrize("path", ["FLOATS", "QUANTIZED"])
def test_pasting_keeps_the_headers_that_each_branch_needs(path):
    options = ["-std=c++17", f"-D{path}=1", "-DTYPE=q8_0"]
    assert "mul_mat_tiled" in compile_source(ops.kernel_source("mul_mat/tuned"), options=options).parameters


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("architecture", "device", "kind"),
    [
        ("sm_90", PaperDevice, F16),
        ("sm_90", PaperDevice, Q8_0),
        ("sm_75", T4, F16),
    ],
)
def test_the_largest_tiles_compile_without_warnings_or_spills(tmp_path, architecture, device, kind):
    planned = tuned_launch(device(NOWHERE), kind, 4096, 4096, 4096)
    flags = ["-cubin", "-std=c++17", f"-arch={architecture}", "-Xptxas=-v", f"-I{launch.KERNELS}", *planned.options]
    command = ["nvcc", *flags, launch.KERNELS / f"{planned.file}.cu", "-o", tmp_path / "kernel.cubin"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "warning" not in report and re.findall(r"(\d+) bytes stack frame", report) == ["0"]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", mul_mat.TYPES, ids=str)
@pytest.mark.parametrize(("k", "m", "n"), [(2048, 4099, 1030), (576, 1536, 512), (1056, 300, 20)])
def test_real_sizes_give_the_same_right_bits_every_time(check, kind, k, m, n):
    inputs = inputs_of((k, m), (k, n), kind)
    np.testing.assert_array_equal(check("mul_mat", inputs), check("mul_mat", inputs))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", mul_mat.TYPES, ids=str)
def test_real_experts_give_the_same_right_bits_every_time(check, kind):
    inputs, _ = examples.random_inputs(ops.find("mul_mat_id"), mul_mat_id.experts(1024, 512, 1, 500, kind))
    np.testing.assert_array_equal(check("mul_mat_id", inputs), check("mul_mat_id", inputs))
