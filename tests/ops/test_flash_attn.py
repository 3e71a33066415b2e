"""flash_attn: masks, grouped heads, caches, keys that are split among blocks, and tiles on tensor cores."""

import re
import subprocess

import numpy as np
import pytest

import ggml_edu as ge
from ggml_edu import cuda, ops
from ggml_edu.bench.paper import NOWHERE, PaperDevice, paper_tensors
from ggml_edu.bench.workload import BenchmarkCase
from ggml_edu.ops import flash_attn
from ggml_edu.ops.core import accuracy, examples, launch
from ggml_edu.ops.core.op import RungLimit

OP = ops.find("flash_attn")
RUNGS = [rung.name for rung in OP.rungs]


def normal(*ne, dtype=np.float32):
    return np.random.default_rng(ne).standard_normal(ne[::-1]).astype(dtype)


def causal(n_keys, n_queries):
    """The queries are the last of the keys."""
    return np.triu(np.full((n_queries, n_keys), -np.inf, np.float16), 1 + n_keys - n_queries)


def layer(d, n_head, n_head_kv, n_keys, n_queries):
    """q, k, v and the mask. As in a cache, the heads of one key lie together."""
    k, v = normal(d, n_head_kv, n_keys, 2, dtype=np.float16).swapaxes(1, 2)
    return [normal(d, n_queries, n_head), k, v, causal(n_keys, n_queries)]


def test_the_reference_is_the_three_ops_that_it_fuses():
    q, k, v, mask = layer(8, 4, 2, 5, 3)
    weights = ge.soft_max(ge.mul_mat(k, q), mask, scale=8**-0.5)
    unfused = ge.mul_mat(v.swapaxes(1, 2), weights).numpy().swapaxes(0, 1)
    assert accuracy.expected(OP, [q, k, v, mask]).worst_error(unfused) <= 1


@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.parametrize("n_queries", [1, 3])
def test_grouped_heads_over_a_cache_give_the_same_bits_every_time(check, rung, n_queries):
    inputs = layer(64, 6, 2, 150, n_queries)
    np.testing.assert_array_equal(*(check("flash_attn", inputs, rung=rung, padding=3) for _ in range(2)))


@pytest.mark.parametrize("rung", ["ggml", "tuned"])
def test_one_query_splits_its_keys_among_blocks(rung):
    first, merge = ops.trace_rung("flash_attn", rung, *layer(64, 4, 1, 1000, 1))
    assert np.prod(first.grid) >= 8 and merge.kernel == "flash_attn_merge"


def test_tuned_reads_the_cache_once_for_a_group_of_heads():
    inputs = layer(128, 4, 1, 1000, 1)
    ggml, tuned = (ops.trace_rung("flash_attn", rung, *inputs)[0].counters for rung in ("ggml", "tuned"))
    assert tuned["global_load_sectors"] < ggml["global_load_sectors"] / 2


@pytest.mark.parametrize("rung", ["ggml", "tuned"])
def test_each_block_may_take_many_tiles_of_keys(check, monkeypatch, rung):
    monkeypatch.setattr(launch.Device, "sm_count", 3)
    q, k, v, mask = layer(64, 4, 1, 1000, 1)
    k *= np.linspace(0, 30, 1000)[:, None]  # so that the largest score keeps growing, far past where exp overflows
    check("flash_attn", [q, k, v, mask], {"scale": 1}, rung)


@pytest.mark.parametrize("rung", RUNGS)
def test_masked_keys_have_no_effect_and_a_query_that_sees_none_gives_zeros(check, rung):
    q, k, v, mask = layer(64, 6, 2, 150, 3)
    mask[1] = mask[:, :135] = -np.inf
    k[:, :135], v[:, :135] = np.nan, np.inf
    result = check("flash_attn", [q, k, v, mask], rung=rung)[0]
    assert np.isfinite(result).all() and not result[1].any() and result[0].all()


@pytest.mark.parametrize("rung", RUNGS)
def test_an_empty_cache_gives_zeros(rung):
    assert ge.flash_attn(*layer(64, 6, 2, 0, 1)[:3], rung=rung).numpy().tolist() == [[[0] * 64] * 6]


@pytest.mark.parametrize("rung", RUNGS)
def test_batches_share_keys_by_repeating_and_masks_by_tiling(check, rung):
    k, v = normal(64, 9, 2, 2, dtype=np.float16), -normal(64, 9, 2, 2, dtype=np.float16)[..., ::-1, :]
    check("flash_attn", [normal(64, 3, 6, 4), k, v, normal(9, 5, 3, 2, dtype=np.float16)], rung=rung)


@pytest.mark.parametrize(
    ("rung", "k_type", "dk", "v_type", "dv"),
    [*((rung, "q8_0", 64, "q4_0", 32) for rung in RUNGS), ("tuned", "f32", 300, "q8_0", 512)],
)
def test_other_types_and_sizes_of_head_without_a_mask(check, rung, k_type, dk, v_type, dv):
    k, v = ge.quantize(normal(dk, 21), k_type), ge.quantize(normal(dv, 21), v_type)
    check("flash_attn", [normal(dk, 1, 3), k, v], rung=rung)


def test_naive_refuses_more_scores_than_it_may_store():
    q, k = (np.broadcast_to(normal(8), (rows, 8)) for rows in (2**13, 2**13))
    with pytest.raises(RungLimit, match="fewer than 67,108,864 scores.*stores them all"):
        ge.flash_attn(q, k, k, rung="naive")


def test_only_naive_stores_the_scores():
    inputs = layer(64, 2, 1, 40, 3)
    naive, online = (
        sum(trace.counters["global_store_bytes"] for trace in ops.trace_rung("flash_attn", rung, *inputs))
        for rung in ("naive", "online")
    )
    assert (naive - online, online) == (2 * 4 * 40 * 3 * 2, 4 * 64 * 3 * 2)


@pytest.mark.parametrize(("n_keys", "n_queries"), [(9, 9), (9, 4), (4, 9), (9, 1)])
def test_the_benchmarks_masks_are_causal_and_their_hidden_scores_are_no_work(n_keys, n_queries):
    inputs, _ = examples.random_inputs(OP, flash_attn.layer(8, 4, 2, n_keys, n_queries))
    is_seen = inputs[3].numpy() != -np.inf
    np.testing.assert_array_equal(is_seen, causal(n_keys, n_queries) == 0)
    assert OP.flops(*inputs) == 2 * (8 + 8) * 4 * is_seen.sum()


def test_the_tolerance_catches_one_lost_key_among_thousands():
    q, k, v, mask = layer(64, 1, 1, 4096, 1)
    without_last = accuracy.expected(OP, [q, k[:, :-1], v[:, :-1]]).values
    assert accuracy.expected(OP, [q, k, v, mask]).worst_error(without_last) > 1


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(513, 1), (513, 2), (513, 2)], "q has ne.*1 to 512 elements"),
        ([(8, 1), (8, 2), (0, 2)], "v has ne.*1 to 512 elements"),
        ([(8, 1), (4, 2), (4, 2)], "k has ne.*as long as those of q, 8"),
        ([(8, 1, 4), (8, 2, 5), (8, 2, 5)], "k has ne.*divide those of q, 4 and 1.*permute"),
        ([(8, 1), (8, 2), (8, 3)], "v has ne.*a row for each row of k"),
        ([(8, 3), (8, 2), (8, 2), (2, 2)], r"mask has ne.*\[2, 3 or more\].*query of q"),
        ([(8, 1, 4), (8, 2), (8, 2), (2, 1, 3)], "mask has ne.*divide those of q"),
    ],
)
def test_refusal(monkeypatch, shapes, message):
    monkeypatch.delattr(launch.Launch, "bind")
    with pytest.raises(ValueError, match=message):
        ge.flash_attn(*(normal(*ne) for ne in shapes))


@pytest.mark.gpu
@pytest.mark.parametrize("rung", ["naive", "tensor_cores", "ggml", "tuned"])
@pytest.mark.parametrize(("n_keys", "n_queries"), [(4099, 1), (300, 130)])
def test_a_layer_of_a_real_size(check, rung, n_keys, n_queries):
    check("flash_attn", layer(128, 32, 8, n_keys, n_queries), rung=rung)


# Rung tensor_cores, which rung tuned uses for many queries.

TILED = "tensor_cores"
T4_SHARED_BYTES = 64 * 1024


@pytest.fixture
def one_sm(monkeypatch):
    """A GPU so small that a few queries fill it, and get the large tiles."""
    monkeypatch.setattr(launch.Device, "sm_count", 1)


def main_trace(*inputs):
    return ops.trace_rung("flash_attn", TILED, *inputs)[1]


def planned(device, *shape):
    tensors, params = paper_tensors(BenchmarkCase(OP, "standard", flash_attn.layer(*shape)))
    return flash_attn.plan_tuned(device, *tensors, **params)


class PaperT4(PaperDevice):
    sm_count = 40
    most_shared_bytes = T4_SHARED_BYTES


@pytest.mark.parametrize(("n_keys", "n_queries"), [(1, 1), (64, 64), (65, 17), (150, 70), (20, 70)])
def test_ragged_tiles_give_the_same_bits_every_time(check, n_keys, n_queries):
    inputs = layer(64, 4, 2, n_keys, n_queries)
    np.testing.assert_array_equal(*(check("flash_attn", inputs, rung=TILED, padding=4) for _ in range(2)))


@pytest.mark.parametrize("d", [64, 128])
def test_the_large_tiles_are_right_and_have_no_bank_conflicts(check, one_sm, d):
    inputs = layer(d, 2, 1, 200, 131)
    check("flash_attn", inputs)
    trace = main_trace(*inputs)
    assert np.prod(trace.grid) == 2 * 2 and trace.counters["bank_conflicts"] == 0


@pytest.mark.parametrize(("dk", "dv", "view"), [(80, 16, "permuted"), (256, 256, "reversed"), (7, 61, "padded")])
def test_other_heads_and_layouts(check, dk, dv, view):
    arrays = [normal(dk, 18, 2), normal(dk, 70, 1, dtype=np.float16), normal(dv, 70, 1, dtype=np.float16)]
    if view == "reversed":  # the rows only, since any other order is copied first
        inputs = [array[:, ::-1] for array in arrays]
    else:
        inputs = [examples.VIEWS[view](array) for array in arrays]
    check("flash_attn", [*inputs, causal(70, 18)], padding=4)


@pytest.mark.skipif(cuda.backend().is_gpu, reason="a GPU runs only its own architecture")
def test_the_path_of_a_t4(check, monkeypatch):
    def for_t4(self, **constants):
        return (*options(self, **constants), "-arch=sm_75")

    options = flash_attn.Attention.options
    monkeypatch.setattr(flash_attn.Attention, "options", for_t4)
    inputs = layer(64, 2, 1, 150, 70)
    inputs[1][:, :3], inputs[2][:, :3], inputs[3][:, :3] = np.nan, np.nan, -np.inf
    check("flash_attn", inputs)
    trace = main_trace(*inputs)
    assert trace.counters["bank_conflicts"] == 0 and "cp.async" not in trace.requests["instruction"]


def test_hidden_tiles_are_skipped():
    q, k, v, mask = layer(64, 1, 1, 256, 256)  # Of 4 x 2 tiles, two lie wholly above the diagonal.
    assert main_trace(q, k, v, mask).counters["mmas"] == main_trace(q, k, v).counters["mmas"] * 6 // 8


def test_a_mask_that_only_hides_is_read_once_for_all_heads():
    inputs = layer(64, 4, 1, 128, 128)
    summary, main = ops.trace_rung("flash_attn", TILED, *inputs)
    assert summary.counters["global_load_bytes"] == inputs[3].nbytes
    assert 2 not in main.accesses["size"]  # nothing else is read a half at a time


def window(n_keys, n_queries):
    """Each query sees the first key and its last 30, so whole tiles between them are hidden."""
    mask = causal(n_keys, n_queries) + np.tril(np.full((n_queries, n_keys), -np.inf), -30 + n_keys - n_queries)
    mask[:, 0] = 0
    return mask


def scattered(n_keys, n_queries):
    return np.where(normal(n_keys, n_queries) > 0, 0, -np.inf)


def sloped(n_keys, n_queries):
    return causal(n_keys, n_queries) - 0.05 * np.arange(n_keys)[::-1]


@pytest.mark.parametrize("make_mask", [window, scattered, sloped])
def test_any_mask_hides_garbage_and_may_hide_a_whole_row(check, make_mask):
    q, k, v, _ = layer(64, 2, 1, 300, 70)
    mask = make_mask(300, 70).astype(np.float16)
    mask[5] = mask[:, 280] = mask[:, 64:128] = -np.inf
    unused = (mask == -np.inf).all(axis=0)
    k[:, unused], v[:, unused] = np.nan, np.inf
    result = check("flash_attn", [q, k, v, mask])[0]
    assert np.isfinite(result).all() and not result[5].any() and result[4].all()


def test_a_nan_in_a_key_reaches_only_the_queries_that_see_it(check):
    q, k, v, mask = layer(64, 1, 1, 20, 20)
    k[0, 12, 3] = np.nan
    result = check("flash_attn", [q, k, v, mask])[0]
    assert np.isfinite(result[:12]).all() and np.isnan(result[12:]).all()


def test_each_head_and_batch_may_have_its_own_mask(check):
    k, v = normal(64, 130, 2, 2, dtype=np.float16), -normal(64, 130, 2, 2, dtype=np.float16)[..., ::-1, :]
    mask = np.zeros((2, 2, 80, 130), np.float16)
    mask[0, 1, :, :64], mask[1, 0, 64:, 64:], mask[1, 1] = -np.inf, -np.inf, normal(130, 80)
    check("flash_attn", [normal(64, 70, 4, 4), k, v, mask])


def test_a_float32_mask_may_use_the_lowest_float(check):
    q, k, v, mask = layer(64, 1, 1, 70, 20)
    mask = np.maximum(mask, np.finfo(np.float32).min, dtype=np.float32)
    mask[3] = mask.min()
    assert check("flash_attn", [q, k, v, mask])[0, 3].all()


@pytest.mark.parametrize("scale", [0.125, -0.125, 0])
def test_queries_may_be_outside_the_range_of_float16(scale):
    """The op's tolerance grows with the scores, so here the result must match in absolute terms too."""
    q, k, v, mask = layer(64, 1, 1, 100, 20)
    q[0, :6] *= np.array([1e6, 1e12, 1e30, 1e-8, 1e-30, 0], np.float32)[:, None]
    right = accuracy.expected(OP, [q, k, v, mask], scale=scale).values[0]
    np.testing.assert_allclose(ge.flash_attn(q, k, v, mask, scale).numpy(), right, atol=2e-3)


def test_small_weights_keep_their_precision(check):
    """Nearly all the weight is on a key whose value is 0. The others' weights are below float16's normal numbers."""
    q, k, v, mask = layer(64, 1, 1, 100, 20)
    mask[:, 0], v[:, 0] = 14, 0
    check("flash_attn", [q / 8, k, v, mask])


def test_the_largest_score_may_keep_growing(check):
    q, k, v, mask = layer(64, 1, 1, 300, 16)
    k *= np.linspace(0, 30, 300)[:, None]
    check("flash_attn", [q, k, v, mask], {"scale": 1})


def test_few_queries_split_many_keys_among_blocks(check, monkeypatch):
    monkeypatch.setattr(flash_attn, "KEYS_PER_PART", 128)
    inputs = layer(64, 2, 1, 400, 20)
    inputs[3][1] = inputs[3][:, 128:256] = -np.inf  # a query, and a part, that see nothing
    check("flash_attn", inputs)
    _, main, merge = ops.trace_rung("flash_attn", TILED, *inputs)
    assert np.prod(main.grid) == 2 * 3 and merge.kernel == "flash_attn_merge"


def test_the_search_for_the_next_tile_passes_more_than_a_warps_worth(check, one_sm):
    inputs = layer(64, 1, 1, 128 * 36, 16)
    inputs[3][:, 10:-70] = -np.inf
    check("flash_attn", inputs)


@pytest.mark.parametrize(
    ("d", "n_queries", "kernel"), [(64, 15, "tuned"), (64, 16, TILED), (256, 16, TILED), (272, 16, "tuned")]
)
def test_tuned_takes_tensor_cores_for_many_queries(d, n_queries, kernel):
    assert f"flash_attn_{kernel}" in [step.kernel for step in planned(PaperDevice(NOWHERE), d, 4, 2, 100, n_queries)]


def test_a_float32_cache_is_not_rounded(check):
    check("flash_attn", [normal(64, 16), 1e6 * normal(64, 9), normal(64, 9)[::-1]], {"scale": 1e-7})


@pytest.mark.parametrize("d", [7, 64, 100, 128, 200, 256])
@pytest.mark.parametrize("n_tokens", [16, 2048])
def test_every_tiling_fits_a_t4(d, n_tokens):
    assert 0 < planned(PaperT4(NOWHERE), d, 32, 8, n_tokens, n_tokens)[1].shared <= T4_SHARED_BYTES


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("device", "arch", "d", "most_spilled"),
    [(PaperDevice, 90, 64, 0), (PaperDevice, 90, 128, 96), (PaperT4, 75, 64, 0), (PaperT4, 75, 128, 0)],
)
def test_the_sums_stay_in_registers(tmp_path, device, arch, d, most_spilled):
    """The large tile for heads of 128 takes all 255 registers, and a few addresses and indices are left over."""
    step = planned(device(NOWHERE), d, 32, 8, 2048, 2048)[1]
    command = ["nvcc", "-cubin", "-std=c++17", f"-arch=sm_{arch}", "-Xptxas=-v", *step.options]
    run = subprocess.run(
        [*command, launch.KERNELS / f"{step.file}.cu", "-o", tmp_path / "out"], capture_output=True, text=True
    )
    assert run.returncode == 0 and "warning" not in run.stderr, run.stderr
    assert max(map(int, re.findall(r"(\d+) bytes stack frame", run.stderr))) <= most_spilled


@pytest.mark.gpu
@pytest.mark.parametrize("d", [64, 72, 128, 256])
@pytest.mark.parametrize(("n_head", "n_keys", "n_queries"), [(96, 401, 385), (4, 4099, 33)])
def test_a_layer_that_fills_the_gpu_or_splits_its_keys(check, d, n_head, n_keys, n_queries):
    inputs = layer(d, n_head, n_head // 4, n_keys, n_queries)
    inputs[3][:, :70] = normal(70, n_queries)
    np.testing.assert_array_equal(*(check("flash_attn", inputs) for _ in range(2)))
