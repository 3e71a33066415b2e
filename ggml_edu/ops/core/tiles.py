"""The host's half of `kernels/common.cuh`: its structs, and the constants that a tuned kernel is compiled with."""

import math
import struct
from collections.abc import Sequence

from ggml_edu.ops.core.launch import Argument, Launch, ceil_div
from ggml_edu.ops.core.op import Ne, contiguous_rows
from ggml_edu.tensor import Tensor, layout

VECTOR_BYTES = 16  # the widest access that a thread can make
NARROW_ELEMENTS = 2**30  # `divide` needs numbers below 2^31, and the last tiles count past the end
NARROW_BYTES = 2**32
FLOAT_SUM_TERMS = 128  # the most that a running sum in floats can take and be sure to stay within the tolerance
SUM_LOADS = {4: 2, 1: 8}  # by width: the fewest loads that a thread should have in flight
SUM_THREADS = {4: 64, 1: 128}  # small tiles, so that even one token's sums spread over many SMs
SMALL_RESULT = 2**15  # elements; see `items_for`


def vector_width(*tensors: Tensor) -> int:
    """The elements in one access: 16 bytes' worth of the widest type, if all rows are aligned vectors of it. Else 1."""
    width = VECTOR_BYTES // max(tensor.type.block_bytes for tensor in tensors)

    def fits(tensor: Tensor) -> bool:
        strides = [nb for ne, nb in zip(tensor.ne[1:], tensor.nb[1:], strict=True) if ne > 1]
        is_aligned = math.gcd(int(tensor.data), *strides) % (width * tensor.type.block_bytes) == 0
        return contiguous_rows(tensor) and tensor.ne[0] % width == 0 and is_aligned

    return width if width and all(map(fits, tensors)) else 1


def index_bits(tensors: Sequence[Tensor]) -> int:
    """32 if every element's number and byte offset fit in an unsigned 32-bit integer, else 64."""

    def fits(tensor: Tensor) -> bool:
        low, high = layout.reach(*tensor.in_blocks)
        return low == 0 and high <= NARROW_BYTES and tensor.size <= NARROW_ELEMENTS

    return 32 if all(map(fits, tensors)) else 64


def reciprocal(ne: int, bits: int) -> tuple[int, int]:
    """The multiplier and shift with which `divide` divides any number below 2^(bits-1) by `ne`.

    The method is Granlund and Montgomery's, "Division by invariant integers using multiplication" (1994).
    """
    shift = (ne - 1).bit_length()
    return ceil_div(2 ** (bits - 1 + shift), ne), shift


def merged(*tensors: Tensor, keep_rows: bool = False) -> list[Tensor]:
    """Tensors of one shape in fewer dimensions, each of which costs a division.

    A dimension joins the one before it if, in every tensor, it continues where that one stops.
    """
    views = [([t.ne[0]], [t.type.block_bytes if contiguous_rows(t) else t.nb[0]]) for t in tensors]
    for d in (1, 2, 3):
        extent = tensors[0].ne[d]
        if extent == 1:
            continue
        continues = all(t.nb[d] == ne[-1] * nb[-1] for t, (ne, nb) in zip(tensors, views, strict=True))
        joins = continues and not (keep_rows and len(views[0][0]) == 1)
        for t, (ne, nb) in zip(tensors, views, strict=True):
            if joins:
                ne[-1] *= extent
            else:
                ne.append(extent)
                nb.append(t.nb[d])
    return [t.unchecked_view(tuple(ne), tuple(nb)) for t, (ne, nb) in zip(tensors, views, strict=True)]


def rows_of_one(tensor: Tensor) -> Tensor:
    """A tensor with an element for each row of another, with its dimensions moved up to match the other's."""
    return tensor.unchecked_view((1, *tensor.ne[:3]), (tensor.type.block_bytes, *tensor.nb[:3]))


def items_for(dst: Tensor, usual: int) -> int:
    """A small result cannot fill the GPU, so it is finished sooner by more threads that have one access each."""
    return 1 if dst.size <= SMALL_RESULT else usual


def sum_type(terms: int) -> str:
    return "float" if terms <= FLOAT_SUM_TERMS else "double"


def tuned_launch(
    file: str,
    kernel: str,
    blocks: int,
    threads: int,
    ne: Ne,
    views: Sequence[Tensor],
    *rest: Argument,
    **constants: object,
) -> Launch:
    """A launch of `kernel(Shape ne, View..., rest...)`, compiled with `constants`."""
    bits = index_bits(views)
    rank = 1 + max((d for d, extent in enumerate(ne) if extent > 1), default=0)
    extents = [field for extent in ne[:3] for field in (extent, *reciprocal(extent, bits))]
    index = "I" if bits == 32 else "Q"
    shape = struct.pack(f"10{index}", *extents, math.prod(ne))
    # A negative stride wraps around, and "0Q" pads the struct to its pointer's alignment.
    structs = [struct.pack(f"Q3{index}0Q", int(view.data), *(nb % 2**bits for nb in view.nb[1:])) for view in views]
    constants |= {"THREADS": threads, "RANK": rank, "INDEX": f"uint{bits}_t"}
    options = [f"-D{name}={value}" for name, value in constants.items()]
    return Launch(file, kernel, (blocks,), threads, (shape, *structs, *rest), tuple(options))


def tiled(
    op: str, width: int, items: int, views: Sequence[Tensor], *rest: Argument, threads: int = 256, **constants: object
) -> Launch:
    """A launch of `OP_tuned` with a block for each tile of the last view, which is the result."""
    ne = (views[-1].ne[0] // width, *views[-1].ne[1:])
    blocks = ceil_div(math.prod(ne), threads * items)
    return tuned_launch(op, f"{op}_tuned", blocks, threads, ne, views, *rest, WIDTH=width, ITEMS=items, **constants)


def tiled_sum(op: str, width: int, views: Sequence[Tensor], *rest: Argument) -> Launch:
    """`tiled`, for a sum over the experts of the first view. The fewer they are, the more outputs a thread takes."""
    n_used = views[0].ne[1]
    if sum_type(n_used) == "double":
        width = 1  # there is no arithmetic on vectors of doubles
    items = items_for(views[-1], ceil_div(SUM_LOADS[width], n_used))
    threads = SUM_THREADS[width]
    return tiled(op, width, items, views, *rest, threads=threads, N_USED=n_used, SUM=sum_type(n_used))
