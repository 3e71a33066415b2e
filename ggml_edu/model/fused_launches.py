"""The launch of each kernel in kernels/fused: its grid, its constants and its arguments. Addresses are integers."""

import math
from dataclasses import dataclass

import numpy as np

from ggml_edu.model.config import Config
from ggml_edu.model.fused_weights import PackedMatrix
from ggml_edu.ops.core.launch import FAST_MATH, Argument, Device, Launch, ceil_div, int32s

MAT_VEC_THREADS = 512
MAX_SPLITS = 32  # the most blocks that share the keys of one head


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """How the work is spread over threads.

    The defaults are a GPU's. On an H100 they were the fastest of 126 combinations, by the geometric mean over the
    benchmark's six models. What mattered most was one block on each SM, with 128 KB of loads in flight.
    """

    sm_count: int
    least_threads: int = 256  # that have work in a block of `mat_vec`, so a small matrix gets fewer blocks
    least_lanes: int = 16  # that share a pair of rows
    busy_threads: int = 128  # on each SM; a matrix too small for that gets more lanes for each pair of rows
    loads: int = 16  # of 16 bytes, that a lane has in flight
    attention_threads: int = 256
    attention_depth: int = 4  # keys that a group of lanes has in flight
    least_batch: float = 8  # tokens that are worth a batch; on an H100, one takes as long as 3 to 5 of decode


# The emulator is cheapest when it runs about 12,000 threads together, with few shuffles between them. Its tensor
# cores take longer for each token of a batch than decode does, so it runs a prompt a token at a time.
EMULATOR_GEOMETRY = Geometry(
    sm_count=24,
    least_threads=512,
    least_lanes=2,
    busy_threads=512,
    loads=36,
    attention_threads=128,
    attention_depth=1,
    least_batch=math.inf,
)


def geometry_for(device: Device) -> Geometry:
    return Geometry(sm_count=device.sm_count) if device.backend.is_gpu else EMULATOR_GEOMETRY


def pointers(*addresses: int) -> tuple[Argument, ...]:
    return tuple(map(np.uintp, addresses))


def constants(**values: int) -> tuple[str, ...]:
    return tuple(f"-D{name}={int(value)}" for name, value in values.items())


def head_constants(config: Config, has_norm: bool) -> tuple[str, ...]:
    neox = config.rope_mode == 2
    return constants(HEAD_SIZE=config.head_size, ROPE_DIMS=config.rope_dims, NEOX=neox, HEAD_NORM=has_norm)


def shared_bytes(bits: int, columns: int) -> int:
    """The size of the kernels' struct `Activations`."""
    return columns + columns // 8 if bits <= 8 else 4 * columns


def partial_bytes(config: Config) -> int:
    """The size of the kernels' struct `Partial`."""
    return 4 * config.head_size + 16


def start_token(
    config: Config, embeddings: PackedMatrix, frequencies: int, x: int, turns: int, position: int, best: int
) -> Launch:
    """The launch lacks its last two arguments' values: the token and its position."""
    n_angles = config.rope_dims // 2
    arguments = (
        *pointers(embeddings.address, frequencies, x, turns, position, best),
        np.int32(n_angles),
        np.float32(config.embedding_scale),
        *int32s(0, 0),
    )
    grid = (ceil_div(max(config.n_embd, n_angles), 128),)
    options = constants(BITS=embeddings.bits, COLUMNS=embeddings.columns)
    return Launch("fused/start_token", "start_token", grid, 128, arguments, options)


def mat_vec(
    geometry: Geometry,
    matrix: PackedMatrix,
    x: int,
    dst: int,
    *,
    norm: int = 0,
    eps: float = 0.0,
    addend: int = 0,
    scale: float = 1.0,
    swiglu: bool = False,
) -> Launch:
    blocks, most_depth = matrix.columns // 32, max(1, geometry.loads // (matrix.bits // 2))
    # The fewest lanes that can load a whole pair of rows at once, unless that would leave the device idle.
    busy_lanes = geometry.sm_count * geometry.busy_threads // matrix.n_pairs
    lanes = geometry.least_lanes
    while lanes < 32 and (lanes * most_depth < blocks or 2 * lanes <= busy_lanes):
        lanes *= 2
    options = FAST_MATH + constants(
        BITS=matrix.bits,
        COLUMNS=matrix.columns,
        THREADS=MAT_VEC_THREADS,
        LANES=lanes,
        DEPTH=min(most_depth, ceil_div(blocks, lanes)),
        NORM=norm != 0,
        ADD=addend != 0,
        SWIGLU=swiglu,
    )
    arguments = (
        *pointers(matrix.address, x, norm, addend, dst),
        np.int32(matrix.n_pairs),
        np.float32(eps),
        np.float32(scale),
    )
    grid = (min(geometry.sm_count, ceil_div(matrix.n_pairs * lanes, geometry.least_threads)),)
    shared = shared_bytes(matrix.bits, matrix.columns)
    return Launch("fused/mat_vec", "mat_vec", grid, MAT_VEC_THREADS, arguments, options, shared)


def _attention_block(geometry: Geometry, config: Config) -> tuple[int, int]:
    """Its threads, and the keys that each group of eight has in flight, which must fit in registers."""
    return max(geometry.attention_threads, config.head_size), min(geometry.attention_depth, 512 // config.head_size)


def splits_for(geometry: Geometry, config: Config, position: int) -> int:
    """How many blocks share a head's keys: enough to load them all at once, up to two blocks for each SM.

    Each number needs a graph of its own, so there are few.
    """
    threads, depth = _attention_block(geometry, config)
    needed = ceil_div(position + 1, threads // 8 * depth)
    enough = next((splits for splits in (1, 4, 8, 16) if splits >= needed), MAX_SPLITS)
    return min(enough, max(1, 2 * geometry.sm_count // config.n_head))


def attention(
    geometry: Geometry,
    config: Config,
    context: int,
    splits: int,
    *,
    qkv: int,
    q_norm: int,
    k_norm: int,
    turns: int,
    position: int,
    cache: int,
    partials: int,
    dst: int,
) -> list[Launch]:
    threads, depth = _attention_block(geometry, config)
    options = FAST_MATH + constants(THREADS=threads, DEPTH=depth, SPLITS=splits) + head_constants(config, q_norm != 0)
    arguments = (
        *pointers(qkv, q_norm, k_norm, turns, position, cache, partials, dst),
        *int32s(config.n_head_kv, context),
        np.float32(config.rms_eps),
        np.float32(config.attention_scale),
    )
    attend = Launch("fused/attention", "attention", (config.n_head, splits), threads, arguments, options)
    merge = Launch(
        "fused/attention", "merge_splits", (config.n_head,), config.head_size, pointers(partials, dst), options
    )
    return [attend] if splits == 1 else [attend, merge]


def best_token(config: Config, logits: int, best: int) -> Launch:
    arguments = (*pointers(logits, best), np.int32(config.n_vocab))
    return Launch("fused/best_token", "best_token", (ceil_div(config.n_vocab, 8 * 256),), 256, arguments)
