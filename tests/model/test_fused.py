"""The fused engine against a forward pass in float64, on whichever back end this machine has."""

import dataclasses
import subprocess

import numpy as np
import pytest

import ggml_edu as ge
from ggml_edu.model import fused, fused_launches
from ggml_edu.ops.core.launch import KERNELS

from .fused_reference import forward, random_model

# Shares of a vector's length. With floats only the cache is rounded; quantized matrices also round their input.
FLOATS, QUANTIZED = 2e-3, 3e-2
MIXED = ("q4_0", "q8_0", "q8_0", "f16", "q8_0", "q4_0", "f32", "q4_0", "q8_0")
SCALES = {"embedding_scale": 12.0, "residual_scale": 0.22, "logit_scale": 6.0, "attention_scale": 0.1}
MODELS = {
    "llama q8_0, tied": (QUANTIZED, "llama", "q8_0", {"tied": True}),
    "llama q4_0, long rows": (QUANTIZED, "llama", "q4_0", {"n_layer": 1, "n_ff": 4640, "n_vocab": 4999}),
    "llama f16, rope_freqs, scales": (FLOATS, "llama", "f16", {"rope_freqs": True, "rope_dims": 24, **SCALES}),
    "qwen2, mixed types": (QUANTIZED, "qwen2", MIXED, {"n_head": 3, "n_head_kv": 1, "head_size": 64}),
    "qwen3 f32": (FLOATS, "qwen3", "f32", {"n_head": 2, "head_size": 96, "rope_dims": 64}),
}
IDS = [74, 0, 31, 31, 8]


@pytest.fixture(autouse=True)
def decode_only(monkeypatch):
    """With no room for a batch, a prompt runs a token at a time on a GPU too. test_prefill.py has the batches."""
    monkeypatch.setattr(fused, "WORKING_MEMORY", 0)


def assert_matches(engine, config, weights, ids, tolerance):
    states, logits = forward(config, weights, ids)
    for ours, expected in zip([*engine.hidden_states(), engine.logits()], [*states, logits], strict=True):
        assert ours.dtype == np.float32
        assert np.linalg.norm(ours - expected) < tolerance * np.linalg.norm(expected)
    assert engine.best_token() == engine.logits().argmax()


@pytest.mark.parametrize("name", MODELS)
def test_each_layer_and_the_logits_match(name):
    tolerance, architecture, types, options = MODELS[name]
    config, weights = random_model(architecture, types, **options)
    assert fused.supports(config, weights)
    engine = fused.Engine(config, weights, context=len(IDS))
    engine.forward(IDS, 0)
    assert_matches(engine, config, weights, IDS, tolerance)


def test_a_gpus_geometry_passes_the_emulators_checks(monkeypatch):
    monkeypatch.setattr(fused_launches, "geometry_for", lambda device: fused_launches.Geometry(sm_count=3))
    config, weights = random_model("qwen3", "q4_0", n_layer=1, n_ff=4640, head_size=128)
    engine = fused.Engine(config, weights, context=3)
    engine.forward(IDS[:3], 0)
    assert_matches(engine, config, weights, IDS[:3], QUANTIZED)


def assert_matches_at(stops, config, weights):
    ids = np.random.default_rng(1).integers(config.n_vocab, size=stops[-1]).tolist()
    engine = fused.Engine(config, weights, context=len(ids))
    for start, stop in zip((0, *stops), stops, strict=False):
        engine.forward(ids[start:stop], start)
        assert_matches(engine, config, weights, ids[:stop], FLOATS)


def test_small_splits_of_the_keys_are_merged(monkeypatch):
    """Batches are 8 keys. By the end each block has taken two, and before that some blocks have had none."""
    small = {"sm_count": 8, "attention_threads": 64, "attention_depth": 1}
    geometry = dataclasses.replace(fused_launches.EMULATOR_GEOMETRY, **small)
    monkeypatch.setattr(fused_launches, "geometry_for", lambda device: geometry)
    assert_matches_at((8, 9, 33, 36), *random_model("llama", "f16", n_layer=1, n_embd=32, n_ff=32))


@pytest.mark.gpu
@pytest.mark.parametrize(("n_head", "head_size"), [(2, 32), (6, 64), (8, 128), (16, 256)])
def test_a_long_context(n_head, head_size):
    model = random_model("llama", "f16", n_layer=1, n_embd=32, n_ff=32, n_head=n_head, head_size=head_size)
    assert_matches_at((40, 128, 129, 513, 1025, 2100), *model)


@pytest.fixture(scope="module")
def llama():
    config, weights = random_model("llama", "q8_0", tied=True)
    return config, weights, fused.Engine(config, weights, context=8)


def test_going_back_gives_the_same_bits(llama):
    *_, engine = llama
    engine.forward(IDS[:3], 0)
    expected = engine.logits()
    engine.forward([5, 6, 7], 1)
    assert not np.array_equal(engine.logits(), expected)
    engine.forward(IDS[1:2], 1)
    engine.forward(IDS[2:3], 2)
    assert np.array_equal(engine.logits(), expected)


@pytest.mark.parametrize(
    ("ids", "position", "message"),
    [([1, 2], 7, "context of 8"), ([1], -1, "context of 8"), ([75], 0, "0 to 74"), ([-1], 0, "0 to 74")],
)
def test_what_would_leave_a_buffer_is_refused(llama, ids, position, message):
    with pytest.raises(ValueError, match=message):
        llama[2].forward(ids, position)


def test_the_best_token_is_the_first_of_equals_and_never_padding(llama):
    """All the logits are equal and negative, and the rows that pad the matrix give zero."""
    config, weights, engine = llama
    engine.forward([3], 0)
    row = -engine.hidden_states()[-1] * weights["output_norm.weight"].numpy()
    engine = fused.Engine(config, weights | {"output.weight": ge.quantize(np.tile(row, (75, 1)), "q8_0")}, context=1)
    engine.forward([3], 0)
    assert engine.logits().max() < 0 and engine.best_token() == 0


def test_memory_is_the_weights_and_the_cache_and_little_more():
    config, weights = random_model("llama", "q4_0", tied=True, n_embd=576, n_ff=1536, n_layer=1)
    cache = config.n_layer * 2 * 100 * config.n_head_kv * config.head_size * 2
    least = sum(tensor.type.nbytes(tensor.ne) for tensor in weights.values()) + cache
    assert least < fused.Engine(config, weights, context=100).device_bytes < 1.1 * least


@pytest.mark.parametrize("change", [{"head_size": 80}, {"head_size": 512}, {"n_ff": 100}, {"n_expert": 4}])
def test_other_models_are_left_to_the_unfused_engine(llama, change):
    config, weights, _ = llama
    assert not fused.supports(dataclasses.replace(config, **change), weights)


def test_a_vector_must_fit_in_shared_memory():
    assert not fused.supports(*random_model("llama", "f16", n_layer=1, n_embd=32, n_ff=65536))


@pytest.mark.gpu
def test_overlapping_the_kernels_changes_no_bit(monkeypatch):
    config, weights = random_model("llama", "q8_0", n_layer=6, n_embd=1024, n_ff=4096, n_head=8, head_size=128)
    ids = np.random.default_rng(2).integers(config.n_vocab, size=1200).tolist()
    overlapped = fused.Engine(config, weights, context=len(ids))
    overlapped.forward(ids, 0)
    monkeypatch.setattr(fused, "_can_overlap", lambda backend: False)
    plain = fused.Engine(config, weights, context=len(ids))
    plain.forward(ids, 0)
    assert np.array_equal(overlapped.logits(), plain.logits())


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck"])
def test_compute_sanitizer_is_clean(sanitize, tool):
    files = [__file__, __file__.replace("test_fused.py", "test_prefill.py")]
    chosen = "(qwen2 or q4_0 or small_splits or follow_each_other) and not (nvcc or tile or long_prompt)"
    sanitize(tool, "-m", "pytest", *files, "-k", chosen)


@pytest.mark.nvcc
@pytest.mark.parametrize("file", sorted(path.name for path in (KERNELS / "fused").glob("*.cu")))
@pytest.mark.parametrize(
    "flags", [["-arch=sm_75", "-DBITS=4"], ["-arch=sm_90", "-DBITS=16", "-DHEAD_NORM=1", "-DSPLITS=4"]], ids=" ".join
)
def test_nvcc_compiles_without_a_warning(file, flags, tmp_path):
    command = ["nvcc", "-cubin", "-std=c++17", *flags, f"-I{KERNELS}", KERNELS / "fused" / file]
    run = subprocess.run([*command, "-o", tmp_path / "kernel.cubin"], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
