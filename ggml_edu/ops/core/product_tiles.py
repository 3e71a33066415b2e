"""The host's half of `kernels/mul_mat/`: the tiles of a product with many columns, and the columns that they read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ggml_edu.ops.core import products
from ggml_edu.ops.core.launch import Argument, Device, Launch, ceil_div
from ggml_edu.ops.core.op import F16, F32, ElementType
from ggml_edu.tensor import Tensor

CHUNK = 16  # bytes in a row of a fragment, and in the widest copy
DEPTH = 64  # elements of each row in a stage for the tensor cores
COLUMN_THREADS = 256
MOST_SUMS = {16: 128, 4: 64, 2: 32}  # in a thread, by the bytes of a copy: narrow ones need more registers
# Fetching an element for a tile is taken to cost as much time as this many of its multiply-adds.
HALF_FETCH_COST, FLOAT_FETCH_COST = 64, 16


@dataclass(frozen=True)
class Tile:
    """The part of dst that a block of rung tuned computes; see `kernels/mul_mat/sizes.cuh`."""

    columns: int
    rows: int
    warp_columns: int
    warp_rows: int
    stages: int = 2
    resident: int = 1
    shared: int = 0  # bytes, once it has been fitted to a device and a type

    @property
    def threads(self) -> int:
        return 32 * (self.columns // self.warp_columns) * (self.rows // self.warp_rows)

    @property
    def sums(self) -> int:
        """The registers that a thread needs for its results."""
        return self.columns * self.rows // self.threads

    @property
    def has_enough_stages(self) -> bool:
        """A large tile needs three. That also keeps it off a T4, whose copies take registers that it cannot spare."""
        return self.stages >= (3 if self.sums > 64 else 2)

    @property
    def options(self) -> tuple[str, ...]:
        sizes = {"TILE_COLUMNS": self.columns, "TILE_ROWS": self.rows}
        sizes |= {"WARP_COLUMNS": self.warp_columns, "WARP_ROWS": self.warp_rows}
        return defines(**sizes, STAGES=self.stages, RESIDENT=self.resident)


# These come from timings on an H100, which benchmarks/tune_mul_mat.py repeats. Close sizes help to fill the last wave.
# A warp's 64 x 64 halves keep shared memory from being the limit. Quantized weights prefer warps with many columns,
# since each unpacks its own rows. Small tiles have little work to hide a copy behind, so they get more stages.
SMALL_TILES = (
    Tile(64, 64, 32, 32, 6, 2),
    Tile(32, 64, 32, 16, 8, 2),
    Tile(16, 64, 16, 16, 8, 2),
    Tile(16, 32, 16, 16, 8, 2),
)
HALF_TILES = (
    Tile(128, 256, 64, 64, 4),
    Tile(128, 224, 32, 112, 4),
    Tile(128, 192, 64, 48, 4),
    Tile(128, 160, 32, 80, 4),
    Tile(128, 128, 64, 64, 4),
    Tile(128, 96, 64, 48, 4),
    Tile(64, 128, 32, 64, 4, 2),
    *SMALL_TILES,
)
QUANTIZED_TILES = (Tile(128, 256, 128, 32, 4), Tile(128, 128, 128, 32, 4, 2), Tile(64, 128, 64, 32, 5, 2), *SMALL_TILES)
FLOAT_TILES = (Tile(128, 128, 32, 64, 2, 2), Tile(64, 128, 32, 64, 2, 3), Tile(64, 64, 32, 32), Tile(32, 32, 16, 32))


def defines(**constants: object) -> tuple[str, ...]:
    return tuple(f"-D{name}={value}" for name, value in constants.items())


def alignment(tensor: Tensor) -> int:
    """The most bytes, up to a chunk, that every row's address and length are multiples of."""
    strides = [nb for ne, nb in zip(tensor.ne[1:], tensor.nb[1:], strict=True) if ne > 1]
    return math.gcd(CHUNK, int(tensor.data), tensor.type.nbytes(tensor.ne[:1]), *strides)


def copy_unit(*tensors: Tensor) -> int:
    """The widest of the kernels' copies that suits all these tensors' rows, in bytes."""
    return next(unit for unit in (CHUNK, 4, 2) if all(alignment(tensor) >= unit for tensor in tensors))


def are_worthwhile(device: Device, src0: Tensor, columns: int, results: int) -> bool:
    """Should tiles beat the mat-vec kernels? Without tensor cores, that takes a whole smallest tile for each SM."""
    smallest = FLOAT_TILES[-1]
    is_large = columns >= smallest.columns and results >= device.sm_count * smallest.columns * smallest.rows
    return is_large or src0.type != F32


def with_stages(device: Device, tile: Tile, weight_bytes: int) -> Tile:
    """A tile for the tensor cores, with as many of its stages as fit. A stage has `weight_bytes` for each row."""
    stage = tile.columns * DEPTH * F16.block_bytes + tile.rows * weight_bytes
    stages = min(tile.stages, device.most_shared_bytes // tile.resident // stage)
    return replace(tile, stages=stages, shared=stages * stage)


def fitted(device: Device, tile: Tile, kind: ElementType) -> Tile:
    """A tile with the shared memory that the kernel needs for weights of this type."""
    if kind == F32:  # `Slice` has 16 floats of each row, and 32 of padding
        return replace(tile, shared=tile.stages * F32.block_bytes * (16 * (tile.columns + tile.rows) + 2 * 32))
    return with_stages(device, tile, ceil_div(kind.nbytes((DEPTH,)), CHUNK) * CHUNK)


def quickest(device: Device, tiles: Sequence[Tile], fetch_cost: int, rows: int, columns: int, matrices: int) -> Tile:
    """The tile with which the busiest SM has least to do. Large tiles fetch less, and small ones occupy more SMs."""

    def cost(tile: Tile) -> int:
        blocks = ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns) * matrices
        each = tile.rows * tile.columns + fetch_cost * (tile.rows + tile.columns)
        return ceil_div(blocks, device.sm_count) * each

    return min((tile for tile in tiles if tile.has_enough_stages), key=cost)


def half_tile(device: Device, weight_bytes: int, rows: int, columns: int) -> Tile:
    """The tile for weights in a layout of the caller's own, of which a stage has `weight_bytes` for each row."""
    tiles = HALF_TILES if weight_bytes >= DEPTH * F16.block_bytes else QUANTIZED_TILES
    return quickest(device, [with_stages(device, t, weight_bytes) for t in tiles], HALF_FETCH_COST, rows, columns, 1)


def menu(kind: ElementType) -> Sequence[Tile]:
    return FLOAT_TILES if kind == F32 else QUANTIZED_TILES if kind.is_quantized else HALF_TILES


def tile_for(device: Device, src0: Tensor, columns: int, matrices: int) -> Tile:
    """The tile for `matrices` products of one of src0's matrices and so many columns."""
    tiles = [fitted(device, tile, src0.type) for tile in menu(src0.type) if tile.sums <= MOST_SUMS[copy_unit(src0)]]
    fetch_cost = FLOAT_FETCH_COST if src0.type == F32 else HALF_FETCH_COST
    return quickest(device, tiles, fetch_cost, src0.ne[1], columns, matrices)


def type_options(dst: Tensor, src0: Tensor, src1: Tensor) -> tuple[str, ...]:
    """What `kernels/mul_mat/tile.cuh` is told of the tensors. Only floats share their unit with the columns."""
    unit = copy_unit(src0, src1) if src0.type == F32 else copy_unit(src0)
    return defines(TYPE=src0.type, UNIT=unit, STORE_UNIT=alignment(dst))


def tiled_launch(
    kernel: str, blocks: int, tile: Tile, tensors: tuple[Tensor, Tensor, Tensor], *arguments: Argument
) -> Launch:
    """A launch of a kernel in `kernels/mul_mat/tuned.cu`, for dst, src0 and the columns."""
    kind = tensors[1].type
    paths = defines(FLOATS=int(kind == F32), QUANTIZED=int(kind.is_quantized), EXPERTS=int("_id_" in kernel))
    options = (*tile.options, *type_options(*tensors), *paths)
    return Launch("mul_mat/tuned", kernel, (blocks,), tile.threads, arguments, options, tile.shared)


@dataclass(frozen=True)
class Columns:
    """src1 as a product reads it, and the launches that make it so."""

    tensor: Tensor
    scales: np.uintp = np.uintp(0)  # the address of a factor for each column, if they were scaled
    launches: Sequence[Launch] = ()


def room_for_columns(device: Device, kind: ElementType, ne: tuple[int, ...]) -> Columns:
    """Scratch memory for columns whose rows are whole aligned chunks. Halves come with scales."""
    row_bytes, count = ceil_div(kind.nbytes(ne[:1]), CHUNK) * CHUNK, math.prod(ne[1:])
    tensor = Tensor(device.scratch("converted", row_bytes * count), kind, ne, (kind.block_bytes, row_bytes), 0)
    return Columns(tensor, np.uintp(device.scratch("scales", 4 * count).address if kind == F16 else 0))


def column_launch(kernel: str, blocks: int, source: ElementType, target: ElementType, *arguments: Argument) -> Launch:
    """A launch of a kernel in `kernels/mul_mat/columns.cu`."""
    names = {F32: "float", F16: "half"}
    options = defines(FROM=names[source], TO=names[target], THREADS=COLUMN_THREADS)
    return Launch("mul_mat/columns", kernel, (blocks,), COLUMN_THREADS, arguments, options)


def columns_as(device: Device, kind: ElementType, src1: Tensor) -> Columns:
    """src1 as floats, or as halves in whole aligned chunks."""
    if src1.type == kind and (kind == F32 or alignment(src1) == CHUNK):
        return Columns(src1)
    room = room_for_columns(device, kind, src1.ne)
    count = math.prod(src1.ne[1:])
    flat = room.tensor.unchecked_view((src1.ne[0], count), room.tensor.nb[:2])
    structs = (*map(products.batches, (src1, flat)), *map(products.extents, src1.ne[1:3]))
    arguments: tuple[Argument, ...] = (*structs, room.scales, np.int32(src1.ne[0]))
    return replace(room, launches=[column_launch("mul_mat_convert", count, src1.type, kind, *arguments)])


def column_type(src0: Tensor) -> ElementType:
    """float32 weights get true float32 arithmetic. All others go to the tensor cores."""
    return F32 if src0.type == F32 else F16
