"""mul_mat: a matrix of weights times one or more columns. It is where a model spends most of its time."""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ggml_edu.ops.core import product_tiles, products, tiles
from ggml_edu.ops.core.call import call
from ggml_edu.ops.core.groups import WARP, power_of_two
from ggml_edu.ops.core.launch import FAST_MATH, GRID_Y_LIMIT, Argument, Device, Launch, ceil_div
from ggml_edu.ops.core.op import F16, F32, Cases, Example, Ne, Op, Rung, limit, require
from ggml_edu.tensor import Tensor
from ggml_edu.tensor.element_types import Q4_0, Q8_0, ElementType, element_type

TYPES = (F32, F16, Q8_0, Q4_0)
COLUMN_TYPES = (F32, F16)
QK = Q8_0.block_size
INT8_BLOCK = element_type(np.dtype((np.void, 48)))  # the kernels' Int8Block
THREADS = 128
MOST_COLUMNS = 8  # that a thread works on at once
FUSED_THREADS = 256
LONGEST_FUSED = 8 * FUSED_THREADS  # a longer column takes each block as long to quantize as a launch of its own does
BAND = 16  # the most tiles of columns that neighbouring blocks go through before they take new rows

Planner = Callable[..., list[Launch]]


def mul_mat(src0: Any, src1: Any, *, rung: str = "tuned", out: Any = None, stream: Any = None) -> Tensor:
    """The dot product of each row of src0 with each row of src1: in NumPy, `src1 @ src0.mT`.

    In ne order, src0 is [k, m], src1 is [k, n] and the result is [m, n]. In dimensions 2 and 3, src1 may have r times
    as many matrices as src0: then number i uses number i // r. src0 may be f32, f16, q8_0 or q4_0, and src1 f32
    or f16. As in ggml, src1 may be rounded first, unless src0 is f32: to 8 bits for up to eight columns of quantized
    weights, and to f16 for more columns, which go to the tensor cores.
    """
    return call(OP, (src0, src1), rung, out, stream)


def check_rows(src0: Tensor, src1: Tensor) -> None:
    require(src0.ne[0] > 0, "src0", src0, "its rows must not be empty")
    require(src1.ne[0] == src0.ne[0], "src1", src1, f"its rows must be as long as those of src0, {src0.ne[0]}")
    products.check_extents(src0=src0, src1=src1)


def result(src0: Tensor, src1: Tensor) -> Ne:
    check_rows(src0, src1)
    rule = f"its ne[2] and ne[3] must be multiples of those of src0, {src0.ne[2]} and {src0.ne[3]}"
    require(products.can_repeat(src0, src1), "src1", src1, rule)
    return (src0.ne[1], *src1.ne[1:])[: len(src1.shape) or 1]


def reference(src0: np.ndarray, src1: np.ndarray) -> np.ndarray:
    return src1 @ products.repeated(src0, src1).swapaxes(2, 3)


def half_steps(x: np.ndarray) -> np.ndarray:
    """The gap between the halves near each element, once its row has been scaled to fit their range."""
    largest = np.abs(x).max(axis=-1, keepdims=True, where=np.isfinite(x), initial=0)
    return np.maximum(np.ldexp(2.0**-11, np.frexp(x)[1]), 2.0**-38 * largest) * (x != 0)


def rounding_errors(x: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.rint(x / steps) * steps - x)


def allowance(
    multiply: Callable[..., np.ndarray], types: list[ElementType], src0: np.ndarray, src1: np.ndarray, *ids: np.ndarray
) -> np.ndarray | float:
    """How far a product may move when its inputs are rounded as in ggml, and when a tile sums it in one register.

    For rounding, that is how far it does move, and one step's worth of random noise for a kernel that rounds a little
    differently. The worst case, half a step for every term, would be so wide on long rows that it would hide a missing
    block. A running sum of k terms of one sign drifts by less than k * 2^-25 of itself, on the tensor cores too.
    """
    is_many = (ids[0] if ids else src1).shape[-2] > MOST_COLUMNS
    drift = src0.shape[-1] * 2.0**-25 * np.abs(multiply(src0, src1, *ids)) if is_many else 0
    if types[0] == F32 or types[:2] == [F16, F16]:
        return drift
    steps = half_steps(src1)
    moved = multiply(src0, rounding_errors(src1, steps), *ids)
    if types[0].is_quantized:  # Either both inputs become halves, or src1 becomes bytes.
        moved += multiply(np.nan_to_num(src0.astype(np.float16) - src0, posinf=0, neginf=0), src1, *ids)
        blocks = src1.reshape(*src1.shape[:-1], src1.shape[-1] // QK, QK)
        steps = (np.abs(blocks).max(axis=-1) / 127).repeat(QK, axis=-1)
        moved = np.maximum(np.abs(moved), np.abs(multiply(src0, rounding_errors(src1, steps), *ids)))
    return drift + np.abs(moved) + np.sqrt(multiply(src0**2, steps**2, *ids))


def flops(src0: Tensor, src1: Tensor) -> int:
    return 2 * src0.ne[1] * src1.size


def product(dst: Tensor, src0: Tensor, src1: Tensor) -> bytes:
    """The kernels' struct `Product`."""
    extents = products.extents(dst.ne[2], *(ceil_div(dst.ne[d], src0.ne[d]) for d in (2, 3)))
    return products.batches(src0, src1, dst) + extents + struct.pack("3i", *src0.ne[:2], dst.ne[1])


def check_grid(grid: Ne) -> None:
    limit(max(grid[1:]), GRID_Y_LIMIT, "blocks for its columns, and for its matrices", "they lie along grid y and z")


def on_floats(plan: Planner) -> Planner:
    """A plan for kernels that read src1 as floats: halves are widened first."""

    @functools.wraps(plan)
    def widened(device: Device, dst: Tensor, src0: Tensor, src1: Tensor, *ids: Tensor) -> list[Launch]:
        columns = product_tiles.columns_as(device, F32, src1)
        return [*columns.launches, *plan(device, dst, src0, columns.tensor, *ids)]

    return widened


def launch(
    kernel: str, grid: Ne, block: Ne, src0: Tensor, arguments: Sequence[Argument], **constants: object
) -> Launch:
    """A launch of the kernel OP_RUNG, compiled for src0's type. Below rung tuned, the grid has three dimensions."""
    file, rung = kernel.rsplit("_", 1)
    constants |= {"TYPE": src0.type, "QUANTIZED": int(src0.type.is_quantized)}
    options = tuple(f"-D{name}={value}" for name, value in constants.items())
    if rung != "tuned":
        check_grid(grid)
        options += FAST_MATH
    return Launch(file, kernel, grid, block, tuple(arguments), options)


def quantize_for(device: Device, src0: Tensor, src1: Tensor) -> tuple[list[Launch], Tensor]:
    """The launch that rounds src1 to 8 bits, and its result. If src0 is not quantized, there is nothing to do."""
    if not src0.type.is_quantized:
        return [], src1
    ne = (src1.ne[0] // QK, *src1.ne[1:])
    blocks = Tensor(device.scratch("columns", INT8_BLOCK.nbytes(ne)), INT8_BLOCK, ne, (), 0)
    grid = ceil_div(blocks.size, THREADS // 8)
    return [tiles.tuned_launch("mul_mat", "mul_mat_quantize", grid, THREADS, ne, [src1], blocks.data)], blocks


def element_by_element(kernel: str, block: Ne, dst: Tensor, src0: Tensor, src1: Tensor) -> Launch:
    """A launch with an element of dst for each index in the last dimension of `block`."""
    grid = (ceil_div(dst.ne[0], block[-1]), dst.ne[1], dst.ne[2] * dst.ne[3])
    return launch(kernel, grid, block, src0, [product(dst, src0, src1)])


@on_floats
def plan_naive(device: Device, dst: Tensor, src0: Tensor, src1: Tensor) -> list[Launch]:
    return [element_by_element("mul_mat_naive", (THREADS,), dst, src0, src1)]


@on_floats
def plan_warp(device: Device, dst: Tensor, src0: Tensor, src1: Tensor) -> list[Launch]:
    return [element_by_element("mul_mat_warp", (WARP, THREADS // WARP), dst, src0, src1)]


@on_floats
def plan_dp4a(device: Device, dst: Tensor, src0: Tensor, src1: Tensor) -> list[Launch]:
    if not src0.type.is_quantized:
        return plan_warp(device, dst, src0, src1)
    first, src1 = quantize_for(device, src0, src1)
    return [*first, element_by_element("mul_mat_dp4a", (WARP, THREADS // WARP), dst, src0, src1)]


@dataclass(frozen=True)
class RowTiling:
    """How a block's threads share the work of rung ggml or tuned."""

    threads: int  # in a block
    group: int  # threads that work on the same rows
    rows: int  # for each group
    columns: int
    width: int
    items: int = 1  # pieces of each row that a thread has in flight
    sum_type: str = "float"
    is_fused: bool = False  # does each block quantize the column for itself?

    def counts(self, dst: Tensor) -> Ne:
        """The number of tiles along dst's rows, its columns, and its batch."""
        block_rows = self.threads // self.group * self.rows
        return ceil_div(dst.ne[0], block_rows), ceil_div(dst.ne[1], self.columns), dst.ne[2] * dst.ne[3]

    def launch(self, kernel: str, grid: Ne, src0: Tensor, *arguments: Argument) -> Launch:
        shape = {"THREADS": self.threads, "GROUP": self.group, "ROWS": self.rows, "COLUMNS": self.columns}
        loads = {"WIDTH": self.width, "ITEMS": self.items, "SUM": self.sum_type, "FUSED": int(self.is_fused)}
        return launch(kernel, grid, (self.threads,), src0, arguments, **shape, **loads)


def vector_width(src0: Tensor, src1: Tensor) -> int:
    return 1 if src0.type.is_quantized else tiles.vector_width(src0, src1)


def columns_at_once(n: int) -> int:
    """The columns in each of the fewest tiles that cover n."""
    return ceil_div(n, ceil_div(n, MOST_COLUMNS))


def ggml_tiling(dst: Tensor, src0: Tensor, src1: Tensor) -> RowTiling:
    columns, width = columns_at_once(dst.ne[1]), min(vector_width(src0, src1), 2)
    if src0.type.is_quantized:
        threads, rows = 128 if columns <= 4 else 64, min(columns, 2)
    else:
        threads, rows = min(WARP * ceil_div(src0.ne[0], 2 * WARP), 256), 1
    return RowTiling(threads, threads, rows, columns, width)


@on_floats
def plan_ggml(device: Device, dst: Tensor, src0: Tensor, src1: Tensor) -> list[Launch]:
    tiling = ggml_tiling(dst, src0, src1)
    first, src1 = quantize_for(device, src0, src1)
    return [*first, tiling.launch("mul_mat_ggml", tiling.counts(dst), src0, product(dst, src0, src1))]


def tuned_tiling(device: Device, dst: Tensor, src0: Tensor, src1: Tensor) -> RowTiling:
    """These choices come from timing about 120 tilings on an H100, with layers of 576 to 14,336 elements in a row."""
    columns, width, is_quantized = columns_at_once(dst.ne[1]), vector_width(src0, src1), src0.type.is_quantized
    pieces = src0.ne[0] // (QK if is_quantized else width)
    all_rows = dst.size // columns
    is_fused = is_quantized and columns == 1 and src0.ne[0] <= LONGEST_FUSED and tiles.vector_width(src1) > 1
    if dst.ne[1] > MOST_COLUMNS:  # Arithmetic is the limit, so spend little on shuffles, as long as the GPU stays full.
        rows, items = 4, 1
        group = min(max(power_of_two(min(device.resident_threads // all_rows + 1, pieces)), 8), THREADS)
    elif not is_quantized:
        group = 8 if pieces <= 16 else WARP if pieces <= THREADS else THREADS
        rows, items = (4, 1) if columns > 1 else (2, 2 if pieces <= 2 * group else 4)
    else:  # Two blocks in flight in each lane are enough: from two rows, if that shares the work on the columns.
        is_busy = all_rows * WARP >= device.resident_threads // 2
        group = 16 if pieces <= 16 else WARP if pieces < 8 * WARP or all_rows >= 16 * device.sm_count else THREADS
        rows, items = (2, 1) if columns > 1 or pieces <= group or (is_fused and is_busy) else (1, 2)
    threads, sum_type = FUSED_THREADS if is_fused else THREADS, tiles.sum_type(ceil_div(pieces, group))
    return RowTiling(threads, group, rows, columns, width, items, sum_type, is_fused)


@on_floats
def plan_mat_vec(device: Device, dst: Tensor, src0: Tensor, src1: Tensor) -> list[Launch]:
    tiling = tuned_tiling(device, dst, src0, src1)
    first, src1 = ([], src1) if tiling.is_fused else quantize_for(device, src0, src1)
    counts = tiling.counts(dst)
    arguments = (product(dst, src0, src1), *map(products.extents, counts[:2]))
    return [*first, tiling.launch("mul_mat_tuned", (math.prod(counts),), src0, *arguments)]


def tile_by_tile(rung: str, side: int, block: Ne, dst: Tensor, src0: Tensor, src1: Tensor, *rest: Argument) -> Launch:
    """A launch of a rung in `kernels/mul_mat/tiles.cu`, with a block for each square of dst."""
    grid = (ceil_div(dst.ne[0], side), ceil_div(dst.ne[1], side), dst.ne[2] * dst.ne[3])
    check_grid(grid)
    # Only aligned halves can be copied to the tensor cores as they are.
    unit = product_tiles.CHUNK if src0.type == F16 and product_tiles.copy_unit(src0) == product_tiles.CHUNK else 2
    store_unit = F32.block_bytes if src0.type == F32 else product_tiles.alignment(dst)
    options = product_tiles.defines(TYPE=src0.type, UNIT=unit, STORE_UNIT=store_unit)
    return Launch("mul_mat/tiles", f"mul_mat_{rung}", grid, block, (product(dst, src0, src1), *rest), options)


@on_floats
def plan_shared(device: Device, dst: Tensor, src0: Tensor, src1: Tensor) -> list[Launch]:
    return [tile_by_tile("shared", 32, (32, 32), dst, src0, src1)]


@on_floats
def plan_registers(device: Device, dst: Tensor, src0: Tensor, src1: Tensor) -> list[Launch]:
    return [tile_by_tile("registers", 64, (256,), dst, src0, src1)]


def on_tensor_cores(rung: str, device: Device, dst: Tensor, src0: Tensor, src1: Tensor) -> list[Launch]:
    columns = product_tiles.columns_as(device, F16, src1)
    return [*columns.launches, tile_by_tile(rung, 64, (128,), dst, src0, columns.tensor, columns.scales)]


def plan_tensor_cores(device: Device, dst: Tensor, src0: Tensor, src1: Tensor) -> list[Launch]:
    """Tensor cores would round float32 weights, so those stay on the rung below."""
    if src0.type == F32:
        return plan_registers(device, dst, src0, src1)
    return on_tensor_cores("tensor_cores", device, dst, src0, src1)


def plan_pipelined(device: Device, dst: Tensor, src0: Tensor, src1: Tensor) -> list[Launch]:
    """The only pipelined kernel for float32 weights is rung tuned's."""
    if src0.type == F32:
        return plan_tiled(device, dst, src0, src1)
    return on_tensor_cores("pipelined", device, dst, src0, src1)


def plan_tiled(
    device: Device, dst: Tensor, src0: Tensor, src1: Tensor, tile: product_tiles.Tile | None = None
) -> list[Launch]:
    """Rung tuned for many columns."""
    matrices = dst.ne[2] * dst.ne[3]
    tile = tile or product_tiles.tile_for(device, src0, dst.ne[1], matrices)
    columns = product_tiles.columns_as(device, product_tiles.column_type(src0), src1)
    bands = ceil_div(dst.ne[1], BAND * tile.columns)
    counts = (ceil_div(dst.ne[1], bands * tile.columns), ceil_div(dst.ne[0], tile.rows), bands)
    tensors = (dst, src0, columns.tensor)
    arguments: tuple[Argument, ...] = (product(*tensors), *map(products.extents, counts), columns.scales)
    launch = product_tiles.tiled_launch("mul_mat_tiled", math.prod(counts) * matrices, tile, tensors, *arguments)
    return [*columns.launches, launch]


def plan_tuned(device: Device, dst: Tensor, src0: Tensor, src1: Tensor) -> list[Launch]:
    is_tiled = dst.ne[1] > MOST_COLUMNS and product_tiles.are_worthwhile(device, src0, dst.ne[1], dst.size)
    return (plan_tiled if is_tiled else plan_mat_vec)(device, dst, src0, src1)


def ladder(src0: Tensor, src1: Tensor) -> tuple[str, ...]:
    """The ladder forks after rung warp: a few columns are limited by memory, and many by arithmetic."""
    if src1.ne[1] <= MOST_COLUMNS:
        return "naive", "warp", "dp4a", "ggml", "tuned"
    on_halves = () if src0.type == F32 else ("tensor_cores", "pipelined")
    return "naive", "warp", "shared", "registers", *on_halves, "tuned"


def example(ne: Ne) -> Example:
    """Every matrix of src0 serves two of src1. Odd row lengths get three columns, and even ones get one."""
    k, _, ne02, ne03 = ne
    return Example([ne, (k, 1 + k % 2 * 2, 2 * ne02, ne03)])


def linear(k: int, m: int, n: int, *types: ElementType) -> Example:
    return Example([(k, m), (k, n)], types=types)


# As (k, m, n): a square, and prefill of 512 tokens in layers of Llama-3.1-8B and Llama-3.2-1B.
LARGE_SHAPES = ((4096, 4096, 4096), (4096, 14336, 512), (14336, 4096, 512), (4096, 4096, 512), (2048, 8192, 512))


OP = Op(
    name="mul_mat",
    inputs={"src0": TYPES, "src1": COLUMN_TYPES},
    result=result,
    reference=reference,
    rungs=(
        Rung("naive", "a thread for each row", plan_naive),
        Rung("warp", "a warp for each row, dequantized to floats", plan_warp),
        Rung("dp4a", "8-bit columns, and four products in an instruction", plan_dp4a),
        Rung("ggml", "a block for each row, and several columns at once", plan_ggml),
        Rung("shared", "tiles in shared memory", plan_shared),
        Rung("registers", "4 × 4 sums in each thread's registers", plan_registers),
        Rung("tensor_cores", "fragments of halves on the tensor cores", plan_tensor_cores),
        Rung("pipelined", "swizzled tiles, copied ahead of their use", plan_pipelined),
        Rung("tuned", "thread groups or tiles sized to the shape, with many loads in flight", plan_tuned),
    ),
    example=example,
    cases=Cases(
        standard=[  # layers of SmolLM2-135M and of Llama-3.1-8B
            linear(576, 1536, 1, Q8_0),
            linear(4096, 14336, 1, F16),
            linear(4096, 14336, 1, Q8_0),
            linear(14336, 4096, 1, Q4_0),
            linear(4096, 4096, 4, Q8_0),
        ],
        awkward=[linear(4097, 4095, 1, F32)],
        scaling=[linear(4096, 64 * 4**k, 1, Q8_0) for k in range(5)],
        compute=[
            *(linear(*shape, kind, kind) for kind in COLUMN_TYPES for shape in LARGE_SHAPES),
            *(linear(*shape, kind, kind) for kind in COLUMN_TYPES for shape in ((3000, 5000, 700), (1024, 1024, 1024))),
            linear(4096, 14336, 512, F16),
            linear(4096, 14336, 512, Q8_0),
            linear(14336, 4096, 512, Q4_0),
            linear(576, 1536, 512, Q8_0),
            linear(4096, 4096, 32, Q4_0),
        ],
        compute_scaling=[linear(4096, 4096, 16 * 4**k, F16, F16) for k in range(4)],
    ),
    result_type=F32,
    is_reduction=True,
    allowance=functools.partial(allowance, reference),
    flops=flops,
    ladder=ladder,
)
