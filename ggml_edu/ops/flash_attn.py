"""flash_attn: attention in one op, which never stores the scores. It is ggml's flash_attn_ext."""

import functools
import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ggml_edu.ops import mul_mat, soft_max
from ggml_edu.ops.core import products, tiles
from ggml_edu.ops.core.arguments import additive, finite
from ggml_edu.ops.core.call import call
from ggml_edu.ops.core.groups import WARP, power_of_two
from ggml_edu.ops.core.launch import FAST_MATH, GRID_Y_LIMIT, Argument, Device, Launch, ceil_div
from ggml_edu.ops.core.op import F16, F32, Cases, Example, Ne, Op, Rung, limit, require
from ggml_edu.tensor import Tensor
from ggml_edu.tensor.element_types import ElementType

LONGEST_HEAD = 512  # a thread group holds a head in its registers
THREADS = 128
GGML_LANES = 8  # that share a key
HELD = 8  # elements of a head in each lane of rung tuned, unless that takes more lanes than a warp has
MOST_QUERIES = 4
DEPTH = 4  # as in the kernel
BLOCKS_PER_SM = 4  # split the keys until there are this many: on an H100, fewer and more were both slower
MOST_PARTS = 64
SCORES_LIMIT = 2**26  # of rung naive: 256 MiB, which stay allocated
LONGEST_TILED_HEAD = 256  # on tensor cores, a warp holds the sums of 16 queries in its registers
MANY_QUERIES = 16  # from here on, rung tuned uses tensor cores: they fill the rows of one fragment
KEYS_PER_PART = 1024  # on tensor cores, the fewest keys that are worth a block of their own, and the merge
USUAL_TYPES = (F32, F16, F16, F16)  # of q, k, v and the mask in llama.cpp


def flash_attn(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    scale: float | None = None,
    *,
    rung: str = "tuned",
    out: Any = None,
    stream: Any = None,
) -> Tensor:
    """`soft_max(scale * q @ k.mT + mask) @ v` for each head. `scale` is 1 / sqrt(d) unless it is given.

    In ne order, q is [d, n_queries, n_head, n_batch], k and v are [d, n_keys, n_head_kv, n_batch], and the mask is
    [n_keys, n_queries or more]. The result is [d, n_head, n_queries, n_batch]: note the order. Head i of q uses head
    i // (n_head / n_head_kv) of k and v, which may be f32, f16, q8_0 or q4_0. v may have its own d.
    """
    inputs = (q, k, v) if mask is None else (q, k, v, additive(mask))
    return call(OP, inputs, rung, out, stream, scale=None if scale is None else finite("scale", scale))


def result(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *, scale: float | None = None) -> Ne:
    d, n_queries, n_head, n_batch = q.ne
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        require(0 < tensor.ne[0] <= LONGEST_HEAD, name, tensor, f"a head must have 1 to {LONGEST_HEAD} elements")
    products.check_extents(q=q, k=k)
    require(k.ne[0] == d, "k", k, f"its heads must be as long as those of q, {d}")
    rule = f"its ne[2] and ne[3] must divide those of q, {n_head} and {n_batch}. Are the keys along ne[1]? See permute"
    require(products.can_repeat(k, q), "k", k, rule)
    require(v.ne[1:] == k.ne[1:], "v", v, f"it must have a row for each row of k, whose ne is {k.ne}")
    if mask is not None:
        soft_max.check_mask(mask, (k.ne[1], *q.ne[1:]), "q")
    return (v.ne[0], n_head, n_queries, n_batch)[: max(len(q.shape), 3)]


def scale_for(d: int, scale: float | None = None) -> float:
    return d**-0.5 if scale is None else scale


def weights_and_values(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: np.ndarray | None, scale: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The softmax of the scores, and v for each head of q. Masked keys count for nothing, even if they hold NaN."""
    scores = scale_for(q.shape[-1], scale) * mul_mat.reference(k, q)
    bias = np.broadcast_to(soft_max.bias(scores.shape, mask, 0), scores.shape)
    is_seen = bias != -np.inf
    weights = soft_max.reference(np.where(is_seen, scores + bias, -np.inf), scale=1, max_bias=0)
    return np.where(is_seen, weights, 0), np.where(is_seen.any(axis=2)[..., None], products.repeated(v, q), 0)


def by_head(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Run `function` on one head of q at a time, since a long prompt's scores take gigabytes, and make dst of them."""

    @functools.wraps(function)
    def run(q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: np.ndarray | None = None, **params: Any) -> np.ndarray:
        n_batch, n_head, n_queries, _ = q.shape
        dst = np.empty((n_batch, n_queries, n_head, v.shape[-1]))
        for head in range(n_head if dst.size else 0):
            shared = [head * k.shape[1] // n_head]
            own_mask = None if mask is None else mask[:, head % max(mask.shape[1], 1), None]
            dst[:, :, head] = function(q[:, [head]], k[:, shared], v[:, shared], own_mask, **params)[:, 0]
        return dst

    return run


@by_head
def reference(q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: np.ndarray | None, **params: Any) -> np.ndarray:
    weights, values = weights_and_values(q, k, v, mask, **params)
    return weights @ values


@by_head
def terms(q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: np.ndarray | None, **params: Any) -> np.ndarray:
    """As in soft_max, a weight is less certain the larger the terms of its score are."""
    weights, values = weights_and_values(q, k, v, mask, **params)
    sizes = abs(scale_for(q.shape[-1], **params)) * mul_mat.reference(np.abs(k), np.abs(q))
    sizes += np.abs(soft_max.bias(sizes.shape, mask, 0))
    return soft_max.uncertainty(weights, sizes) @ np.abs(values)


@by_head
def rounding_noise(q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: np.ndarray | None, **params: Any) -> np.ndarray:
    """What rounding q, the weights and the result to f16 may cost. Such errors add up at random.

    An error in a score moves the result towards that key's value, and a weight below 2^-32 of the largest may be lost.
    """
    weights, values = weights_and_values(q, k, v, mask, **params)
    out, squared = weights @ values, weights**2
    of_scores = squared * np.nan_to_num(scale_for(q.shape[-1], **params) ** 2 * mul_mat.reference(k**2, q**2))
    variance = (squared + of_scores) @ values**2 + of_scores.sum(axis=-1, keepdims=True) * out**2
    return 2**-10 * (np.abs(out) + 1.5 * np.sqrt(variance)) + np.minimum(weights, 2**-32) @ np.abs(values)


def allowance(types: list[ElementType], *arrays: np.ndarray, **params: Any) -> np.ndarray | float:
    """With an f16 cache, ggml, PyTorch and our tensor cores all compute partly in f16."""
    return rounding_noise(*arrays, **params) if F16 in types[1:3] else 0


class Attention:
    """The arguments of a call, and the launches that every rung makes of them."""

    def __init__(
        self, dst: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *, scale: float | None = None
    ) -> None:
        self.dst, self.q, self.k, self.v, self.mask, self.scale = dst, q, k, v, mask, scale
        self.longest = max(k.ne[0], v.ne[0])
        self.ratios = (q.ne[2] // k.ne[2], q.ne[3] // k.ne[3])

    @property
    def width(self) -> int:
        """The elements that a lane loads at once: 16 bytes' worth of k or v, if all rows are aligned for that."""
        if tiles.vector_width(self.q) == 1:
            return 1
        plain = [tensor for tensor in (self.k, self.v) if not tensor.type.is_quantized]
        return tiles.vector_width(*plain) if plain else HELD

    def query_grid(self, parts: int = 1) -> Ne:
        limit(max(self.q.ne[2:]), GRID_Y_LIMIT, "heads, and batches", "they lie along grid y and z")
        return parts * self.q.ne[1], *self.q.ne[2:]

    def parts(self, device: Device, blocks: int, tile: int) -> int:
        """Among how many blocks to split the keys, if there would otherwise be `blocks`, with `tile` keys at a time."""
        key_tiles = max(ceil_div(self.k.ne[1], tile), 1)
        wanted = min(max(BLOCKS_PER_SM * device.sm_count // blocks, 1), MOST_PARTS)
        return ceil_div(key_tiles, ceil_div(key_tiles, wanted))

    @property
    def mask_batch(self) -> Ne:
        return tuple(max(ne, 1) for ne in self.mask.ne[2:]) if self.mask else (1, 1)

    @property
    def suits_tensor_cores(self) -> bool:
        """Rounding any other type to float16 would lose the accuracy that it has on the other rungs."""
        return self.k.type == self.v.type == F16 and self.longest <= LONGEST_TILED_HEAD

    @property
    def is_aligned(self) -> bool:
        """Can the tensor cores' kernel move every row in whole vectors, with no bounds checks?"""
        return self.width > 1 and tiles.vector_width(self.dst) > 1 and self.k.ne[0] % 16 == self.v.ne[0] % 16 == 0

    @property
    def tiled_heads(self) -> list[int]:
        """That kernel's DK and DV."""
        step = 16 if self.is_aligned else 64
        return [step * ceil_div(tensor.ne[0], step) for tensor in (self.k, self.v)]

    def argument(self, device: Device, parts: int = 1) -> bytes:
        """The kernels' struct `Attention`."""
        dst, q, k, v = self.dst, self.q, self.k, self.v
        nbytes = F32.nbytes((dst.ne[0] + 2, parts, math.prod(dst.ne[1:])))
        partial = device.scratch("parts", nbytes).address if parts > 1 else 0
        extents = products.extents(*dst.ne[1:3], *self.ratios, *self.mask_batch, parts)
        numbers = struct.pack("=4xQ3if", partial, k.ne[0], *v.ne[:2], scale_for(q.ne[0], self.scale))
        return products.batches(q, k, v, self.mask, dst) + extents + numbers

    def options(self, **constants: int) -> tuple[str, ...]:
        types = {"K_TYPE": self.k.type, "V_TYPE": self.v.type, "MASK": self.mask.type if self.mask else F16}
        return tuple(f"-D{name}={value}" for name, value in (types | constants).items())

    def row_options(self, rung: str, **constants: int) -> tuple[str, ...]:
        """The options of flash_attn.cu, in which LANES lanes share a row of k or v."""
        constants = {"LANES": GGML_LANES} | constants
        items = ceil_div(self.longest, constants["LANES"] * self.width)
        return self.options(**constants, WIDTH=self.width, ITEMS=items) + (FAST_MATH if rung != "tuned" else ())

    def merge(self, argument: bytes, parts: int, options: tuple[str, ...]) -> list[Launch]:
        """The launch that merges the parts, if there are several."""
        grid = (math.prod(self.dst.ne[1:]), ceil_div(8 * self.dst.ne[0], THREADS))
        return [Launch("flash_attn", "flash_attn_merge", grid, THREADS, (argument,), options)] if parts > 1 else []

    def launches(
        self, device: Device, rung: str, grid: Ne, threads: int, parts: int, *rest: Argument, **constants: int
    ) -> list[Launch]:
        """The launch of a rung that is in flash_attn.cu, and any merge."""
        argument, options = self.argument(device, parts), self.row_options(rung, **constants)
        first = Launch("flash_attn", f"flash_attn_{rung}", grid, threads, (argument, *rest), options)
        return [first, *self.merge(argument, parts, options)]


def plan_naive(device: Device, *tensors: Tensor, **params: Any) -> list[Launch]:
    a = Attention(*tensors, **params)
    grid, count = a.query_grid(), a.k.ne[1] * math.prod(a.q.ne[1:])
    limit(count, SCORES_LIMIT, "scores", "it stores them all")
    arguments = (a.argument(device), np.uintp(device.scratch("scores", F32.nbytes((max(count, 1),))).address))
    kernels = ("flash_attn_scores", "flash_attn_weights", "flash_attn_values")
    return [Launch("flash_attn", kernel, grid, WARP, arguments, a.row_options("naive")) for kernel in kernels]


def plan_online(device: Device, *tensors: Tensor, **params: Any) -> list[Launch]:
    a = Attention(*tensors, **params)
    return a.launches(device, "online", a.query_grid(), WARP, 1)


class Tiling(NamedTuple):
    """The tile sizes of rung tensor_cores, as its kernel explains them. benchmarks/tune_flash_attn.py times others."""

    warps: int
    strips: int
    keys: int
    q_in_registers: bool
    resident: int

    @property
    def queries(self) -> int:
        return 16 * self.strips * self.warps

    @property
    def summary_bytes(self) -> int:
        """The size of the kernel's struct `Summary`."""
        return 4 + (1 + self.queries) * self.keys // 8

    def shared_bytes(self, dk: int, dv: int) -> int:
        """The size of the kernel's struct `Shared`."""
        k_and_v = self.keys * 64 * (ceil_div(dk, 64) + ceil_div(dv, 64))
        return F16.nbytes((k_and_v + (0 if self.q_in_registers else self.queries * dk),))


# By the longest head: the tiling for a call that fills the GPU, and a smaller one. They are close to
# FlashAttention-2's, and benchmarks/tune_flash_attn.py times them beside others. A T4's 64 KB hold any of them.
TILINGS = {
    64: (Tiling(4, 2, 64, True, 2), Tiling(4, 1, 128, True, 2)),
    128: (Tiling(4, 2, 64, False, 2), Tiling(4, 1, 64, True, 2)),
    LONGEST_TILED_HEAD: (Tiling(4, 1, 32, False, 2),) * 2,
}


def tiling_for(device: Device, a: Attention) -> Tiling:
    large, small = next(pair for longest, pair in TILINGS.items() if a.longest <= longest)
    fills = a.q.ne[1] // large.queries * math.prod(a.q.ne[2:]) >= large.resident * device.sm_count
    fits = large.resident * large.shared_bytes(*a.tiled_heads) <= device.most_shared_bytes
    return large if fills and fits and a.is_aligned else small


def plan_tensor_cores(device: Device, *tensors: Tensor, tiling: Tiling | None = None, **params: Any) -> list[Launch]:
    """The mask's summary, the kernel, and any merge. A cache that does not suit tensor cores gets rung online."""
    a = Attention(*tensors, **params)
    if not a.suits_tensor_cores:
        return plan_online(device, *tensors, **params)
    tiling, (dk, dv) = tiling or tiling_for(device, a), a.tiled_heads
    query_tiles, key_tiles = ceil_div(a.q.ne[1], tiling.queries), max(ceil_div(a.k.ne[1], tiling.keys), 1)
    blocks = query_tiles * math.prod(a.q.ne[2:])
    parts = max(min(device.sm_count // blocks, a.k.ne[1] // KEYS_PER_PART, MOST_PARTS), 1)
    counts = (key_tiles, query_tiles if a.mask else 1)
    n_summaries = math.prod((*counts, *a.mask_batch))
    memory = device.scratch("summaries", n_summaries * tiling.summary_bytes)
    argument, summaries = a.argument(device, parts), struct.pack("Q", memory.address) + products.extents(*counts)

    file, threads = "flash_attn_tensor_cores", WARP * tiling.warps
    sizes = {"THREADS": threads, "DK": dk, "DV": dv, "STRIPS": tiling.strips, "KEYS": tiling.keys}
    choices = {"Q_IN_REGISTERS": int(tiling.q_in_registers), "RESIDENT": tiling.resident, "ALIGNED": int(a.is_aligned)}
    options = a.options(**sizes, **choices) + FAST_MATH
    arguments = (argument, summaries, products.extents(query_tiles))
    return [
        Launch(file, "flash_attn_summarize", (n_summaries,), threads, arguments[:2], options),
        Launch(file, file, (blocks * parts,), threads, arguments, options, tiling.shared_bytes(dk, dv)),
        *a.merge(argument, parts, a.row_options("ggml")),
    ]


def plan_ggml(device: Device, *tensors: Tensor, **params: Any) -> list[Launch]:
    a = Attention(*tensors, **params)
    parts = a.parts(device, math.prod(a.q.ne[1:]), THREADS)
    return a.launches(device, "ggml", a.query_grid(parts), THREADS, parts)


def plan_decode(device: Device, *tensors: Tensor, **params: Any) -> list[Launch]:
    a = Attention(*tensors, **params)
    lanes = min(max(power_of_two(ceil_div(a.longest, HELD)), 8), WARP)
    sharing = a.q.ne[1] * a.ratios[0]  # the queries that use one head of k and v
    queries = min(power_of_two(sharing), lanes // DEPTH, MOST_QUERIES)
    counts = (ceil_div(sharing, queries), a.k.ne[2])
    blocks = math.prod(counts) * a.q.ne[3]
    parts = a.parts(device, blocks, DEPTH * THREADS // lanes)
    constants = {"LANES": lanes, "QUERIES": queries}
    return a.launches(device, "tuned", (blocks * parts,), THREADS, parts, *map(products.extents, counts), **constants)


def plan_tuned(device: Device, *tensors: Tensor, **params: Any) -> list[Launch]:
    a = Attention(*tensors, **params)
    plan = plan_tensor_cores if a.q.ne[1] >= MANY_QUERIES and a.suits_tensor_cores else plan_decode
    return plan(device, *tensors, **params)


def example(ne: Ne) -> Example:
    """A long row gives the number of keys, and not the size of a head. An even number of heads forms pairs."""
    length, n_queries, n_head, n_batch = ne
    d, n_keys = (length, 5) if length <= 64 else (64, length)
    cache = (d, n_keys, n_head // (2 - n_head % 2), n_batch)
    return Example([(d, *ne[1:]), cache, cache, (n_keys, n_queries)], {"scale": 0.5}, types=USUAL_TYPES)


def make_causal(arrays: list[np.ndarray]) -> None:
    """The queries are the last of the keys, and none sees a later one."""
    mask = arrays[3]
    n_queries, n_keys = mask.shape
    mask[...] = np.triu(np.full_like(mask, -np.inf), 1 + n_keys - n_queries)


def layer(d: int, n_head: int, n_head_kv: int, n_keys: int, n_queries: int = 1) -> Example:
    """A step of decode, or with several queries a causal prefill."""
    cache = (d, n_keys, n_head_kv)
    inputs = [(d, n_queries, n_head), cache, cache, (n_keys, n_queries)]
    return Example(inputs, {"scale": d**-0.5}, types=USUAL_TYPES, prepare=make_causal if n_queries > 1 else None)


def flops(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> int:
    """Those of the two products. A mask is taken to be causal, as the benchmark's are; hidden scores do not count."""
    n_queries, n_keys = q.ne[1], k.ne[1]
    seeing = min(n_queries, n_keys)
    scores = seeing * n_keys - seeing * (seeing - 1) // 2 if mask else n_queries * n_keys
    return 2 * (k.ne[0] + v.ne[0]) * scores * math.prod(q.ne[2:])


def ladder(q: Tensor, *others: Tensor) -> tuple[str, ...]:
    """The ladder forks after rung online: decode is limited by memory, and prefill by arithmetic."""
    return "naive", "online", "tensor_cores" if q.ne[1] >= MANY_QUERIES else "ggml", "tuned"


OP = Op(
    name="flash_attn",
    inputs={"q": (F32,), "k": mul_mat.TYPES, "v": mul_mat.TYPES, "mask": (F32, F16)},
    result=result,
    reference=reference,
    rungs=(
        Rung("naive", "three kernels, with the scores in memory", plan_naive),
        Rung("online", "a warp for each query, and one key at a time", plan_online),
        Rung("tensor_cores", "tiles of queries and keys on tensor cores, skipping masked ones", plan_tensor_cores),
        Rung("ggml", "the keys are split among blocks", plan_ggml),
        Rung("tuned", "grouped heads share each load of the cache; tensor cores for many queries", plan_tuned),
    ),
    example=example,
    cases=Cases(
        standard=[  # the heads of SmolLM2-135M, Llama-3.2-1B and Llama-3.1-8B
            layer(64, 9, 3, 256),
            layer(64, 32, 8, 4096),
            layer(128, 32, 8, 4096),
            layer(128, 32, 8, 16384),
        ],
        scaling=[layer(128, 32, 8, 64 * 4**k) for k in range(5)],
        compute=[layer(d, 32, 8, n_tokens, n_tokens) for d, n_tokens in ((128, 512), (64, 2048), (128, 2048))],
        compute_scaling=[layer(128, 32, 8, n_tokens, n_tokens) for n_tokens in (64, 128, 256, 512, 1024)],
    ),
    is_reduction=True,
    terms=terms,
    allowance=allowance,
    flops=flops,
    ladder=ladder,
)
