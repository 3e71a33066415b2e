"""add_id: add each chosen expert's bias row, in a mixture-of-experts layer."""

from typing import Any

import numpy as np

from ggml_edu.ops.core import tiles
from ggml_edu.ops.core.call import call
from ggml_edu.ops.core.launch import FAST_MATH, GRID_Y_LIMIT, Argument, Device, Launch, ceil_div, int64s
from ggml_edu.ops.core.op import F32, I32, SWEEP_FLOATS, Cases, Example, Ne, Op, Rung, contiguous, limit, require
from ggml_edu.tensor import Tensor

ITEMS = {4: 1, 1: 4}  # by width: on an H100, 16 bytes for each thread were the fastest


def add_id(src0: Any, src1: Any, ids: Any, *, rung: str = "tuned", out: Any = None, stream: Any = None) -> Tensor:
    """`src0[i0, i1, i2] + src1[i0, ids[i1, i2]]`.

    In ne order, src0 is [n_embd, n_used, n_tokens], src1 is [n_embd, n_expert] and ids is [n_used, n_tokens].
    """
    return call(OP, (src0, src1, ids), rung, out, stream)


def result(src0: Tensor, src1: Tensor, ids: Tensor, table_name: str = "src1") -> Ne:
    n_embd, n_used, n_tokens, ne03 = src0.ne
    n_expert = src1.ne[1]
    require(ne03 == 1, "src0", src0, "it must be [n_embd, n_used, n_tokens]")
    require(src1.ne == (n_embd, n_expert, 1, 1), table_name, src1, f"it must be [{n_embd}, n_expert], to fit src0")
    require(ids.ne == (n_used, n_tokens, 1, 1), "ids", ids, f"it must be [{n_used}, {n_tokens}], an id for each row")
    check_ids(ids, n_expert, table_name)
    return src0.shape[::-1]


def check_ids(ids: Tensor, n_expert: int, table_name: str) -> None:
    if not ids.on_device:
        values = ids.elements()[0, 0]
        for token, slot in np.argwhere((values < 0) | (values >= n_expert))[:1]:
            raise IndexError(
                f"ids (ne {ids.ne}) holds {values[token, slot]} in slot {slot} of token {token}, "
                f"but {table_name} has {n_expert} experts: an id must be in [0, {n_expert})."
            )


def reference(src0: np.ndarray, src1: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return src0 + src1[0, 0][ids[0, 0]]


def used_inputs(src0: Tensor, src1: Tensor, ids: Tensor) -> list[Tensor]:
    """Only the chosen experts' rows of the bias table are read."""
    return [src0, src1.unchecked_view((src1.ne[0], len(np.unique(ids.numpy()))), src1.nb[:2]), ids]


def expert_count(src1: Tensor) -> np.uint32:
    """The bound that a tuned kernel checks ids against. Seen as unsigned, negative ids start at 2^31."""
    return np.uint32(min(src1.ne[1], 2**31))


def strides(src0: Tensor, src1: Tensor, ids: Tensor) -> tuple[Argument, ...]:
    return int64s(src0.nb[1], src0.nb[2], src1.nb[1], ids.nb[1])


def plan_naive(device: Device, dst: Tensor, src0: Tensor, src1: Tensor, ids: Tensor) -> list[Launch]:
    arguments = (src0.data, src1.data, ids.data, dst.data, *int64s(*dst.ne[:3]), *strides(src0, src1, ids))
    return [Launch("add_id", "add_id_naive", (ceil_div(ids.size, 128),), 128, arguments, FAST_MATH)]


def block_per_row(kernel: str, threads: int, dst: Tensor, src0: Tensor, src1: Tensor, ids: Tensor) -> list[Launch]:
    n_embd, n_used, n_tokens, _ = dst.ne
    limit(n_tokens, GRID_Y_LIMIT, "tokens", "they lie along grid y")
    arguments = (src0.data, src1.data, ids.data, dst.data, *int64s(n_embd, n_used), *strides(src0, src1, ids))
    return [Launch("add_id", kernel, (n_used, n_tokens), threads, arguments, FAST_MATH)]


def plan_ggml(device: Device, dst: Tensor, *inputs: Tensor) -> list[Launch]:
    return block_per_row("add_id_ggml", min(dst.ne[0], 768), dst, *inputs)


def plan_float4(device: Device, dst: Tensor, *inputs: Tensor) -> list[Launch]:
    return block_per_row("add_id_float4", min(ceil_div(dst.ne[0], 4), 256), dst, *inputs)


def plan_tuned(device: Device, dst: Tensor, src0: Tensor, src1: Tensor, ids: Tensor) -> list[Launch]:
    width = tiles.vector_width(src0, src1, dst)
    src0, ids, dst = tiles.merged(src0, tiles.rows_of_one(ids), dst, keep_rows=True)
    items = tiles.items_for(dst, ITEMS[width])
    return [tiles.tiled("add_id", width, items, (src0, src1, ids, dst), expert_count(src1))]


def example(ne: Ne) -> Example:
    n_embd, n_used, n_tokens, _ = ne
    n_expert = int(np.clip(SWEEP_FLOATS // max(n_embd, 1), 1, 128))  # gpt-oss has 128; fewer if they would pass 256 MB
    return Example([ne[:3], (n_embd, n_expert), (n_used, n_tokens)], integers_below=n_expert)


def sweep_case(n_embd: int) -> Ne:
    return n_embd, 4, round(SWEEP_FLOATS / (4 * (2 * n_embd + 1)))


OP = Op(
    name="add_id",
    inputs={"src0": (F32,), "src1": (F32,), "ids": (I32,)},
    result=result,
    reference=reference,
    rungs=(
        Rung("naive", "a thread for each row", plan_naive, writes=contiguous),
        Rung("ggml", "a block for each row, so that loads coalesce", plan_ggml, writes=contiguous),
        Rung("float4", "16 bytes for each load, where a row is aligned", plan_float4, writes=contiguous),
        Rung("tuned", "equal tiles whatever the rows, and checked ids", plan_tuned),
    ),
    example=example,
    cases=Cases(
        standard=[(2880, 4, 1), (2880, 4, 512), (2880, 4, 8192)],
        awkward=[(2881, 4, 2895), (7, 4, 1_100_000)],
        views=[(2880, 4, 2896)],
        sweep=sweep_case,
        scaling=[(2880, 4, tokens) for tokens in (2, 8, 32, 128, 512, 2048, 8192)],
    ),
    dimensions=3,
    in_place=True,
    used_inputs=used_inputs,
)
