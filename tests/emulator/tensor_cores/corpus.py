"""The seeded corpus for tensor cores and asynchronous copies. record.py records what a GPU gives.

Every kernel is `name(const int* a, const int* b, int* c)`, runs as one block, and leaves its results in `c`. The
operands of `mma` are given as the lanes hold them, so nothing here depends on knowing a layout.
"""

import base64
import hashlib
import itertools
import re
import zlib
from dataclasses import dataclass

import numpy as np

FORMAT_VERSION = 1
WARPS = 4
SIZES = {"f32": 4, "s32": 4, "f16": 2, "bf16": 2, "s8": 1, "u8": 1}
FLOATS = {"f32": (8, 23), "f16": (5, 10), "bf16": (8, 7)}  # the bits of the exponent and of the fraction
FLOAT_FORMS = [
    f"{shape}.row.col.{types}"
    for shape in ("m16n8k8", "m16n8k16")
    for types in ("f32.f16.f16.f32", "f16.f16.f16.f16", "f32.bf16.bf16.f32")
]
INTEGER_FORMS = [
    f"{shape}.row.col.{clamp}s32.{a}.{b}.s32"
    for shape in ("m8n8k16", "m16n8k16", "m16n8k32")
    for clamp in ("", "satfinite.")
    for a, b in itertools.product(("s8", "u8"), repeat=2)
]
TINY_DATA = ("subnormal", "underflowing", "vanishing")
FLOAT_DATA = ("ordinary", "spread", "cancelling", "sparse", *TINY_DATA, "overflowing", "special")


@dataclass(frozen=True)
class Case:
    label: str
    kernel: str
    arrays: tuple[np.ndarray, ...]
    threads: int

    @property
    def arguments(self):
        """Copies of the arrays, as words."""
        return [array.ravel().view(np.int32).copy() for array in self.arrays]


def _kernel(name, body):
    signature = f'extern "C" __global__ void {name}(const int* a, const int* b, int* c)'
    return f"{signature} {{\n    const int t = threadIdx.x;\n    {body}\n}}\n"


def _generator(label):
    """NumPy promises that this older generator's numbers never change."""
    return np.random.RandomState(zlib.crc32(label.encode()))


def name_of(form):
    return form.replace(".", "_")


def operands_of(form):
    """The type of A, B and C, and how many elements of each a lane holds."""
    (m, n, k), (a, b, c) = map(int, re.findall(r"\d+", form)[:3]), form.split(".")[-3:]
    return [(a, m * k // 32), (b, n * k // 32), (c, m * n // 32)]


def _mma_kernel(form):
    a, b, c = (count * SIZES[ptx_type] // 4 for ptx_type, count in operands_of(form))
    numbers = iter(range(a + b + c))
    sums, left, right = ("{" + ", ".join(f"%{next(numbers)}" for _ in range(count)) + "}" for count in (c, a, b))
    outputs = ", ".join(f'"+r"(c[{c} * t + {i}])' for i in range(c))
    inputs = ", ".join(f'"r"({name}[{n} * t + {i}])' for name, n in (("a", a), ("b", b)) for i in range(n))
    return _kernel(
        name_of(form), f'asm("mma.sync.aligned.{form} {sums}, {left}, {right}, {sums};" : {outputs} : {inputs});'
    )


def _floats(rng, ptx_type, shape, lowest, highest):
    """Bits with random signs and fractions. Exponents below the type's least give subnormal numbers."""
    exponent_bits, fraction_bits = FLOATS[ptx_type]
    bias = 2 ** (exponent_bits - 1) - 1
    exponent = (rng.randint(lowest, highest + 1, shape) + bias).clip(max=2 * bias)
    fraction = rng.randint(0, 2**fraction_bits, shape) >> (-exponent).clip(0, fraction_bits - 1)
    sign = rng.randint(0, 2, shape).astype(np.int64) << exponent_bits + fraction_bits
    return (sign | exponent.clip(0) << fraction_bits | fraction).astype(f"u{SIZES[ptx_type]}")


def _float_operands(rng, form, data):
    (factor, _), _, (total, _) = operands = operands_of(form)
    most, most_of_sum = (2 ** (FLOATS[each][0] - 1) - 1 for each in (factor, total))
    tiny, huge = max(-most_of_sum // 2 - 4, -most - 6), min(most_of_sum // 2, most)
    exponents = {
        "spread": [(-12, 6), (-12, 6), (-14, 12)],
        "sparse": [(-12, 6), (-12, 6), (-14, 12)],
        "cancelling": [(0, 4), (0, 4), (-14, 0)],
        "subnormal": [(-most - 8, 2 - most), (most - 12, most - 4), (-24, -4)],
        "underflowing": [(tiny - 6, tiny + 2), (tiny - 6, tiny + 2), (-most_of_sum - 16, 1 - most_of_sum)],
        "vanishing": [(tiny - 11, tiny - 7), (tiny - 11, tiny - 7), (-most_of_sum - 24, -most_of_sum - 20)],
        "overflowing": [(huge - 2, huge), (huge - 2, huge), (most_of_sum - 2, most_of_sum)],
    }.get(data, [(-2, 1)] * 3)
    arrays = [
        _floats(rng, ptx_type, (32 * WARPS, count), *limits)
        for (ptx_type, count), limits in zip(operands, exponents, strict=True)
    ]
    a, b, c = arrays
    if data == "cancelling":  # The two halves of a register have neighbouring values of k.
        a[:, 1::2], b[:, 1::2] = a[:, ::2] ^ 0x8000, b[:, ::2] ^ (rng.rand(*b[:, ::2].shape) < 0.1)
    if data in ("cancelling", "underflowing", "vanishing"):
        c[::2] = 0
    for array, (ptx_type, _) in zip(arrays, operands, strict=True):
        sign = 1 << 8 * array.itemsize - 1
        infinity = sign - (1 << FLOATS[ptx_type][1])
        if data == "sparse":
            array[rng.rand(*array.shape) < 0.7] &= sign
        if data == "special":
            chosen = rng.rand(*array.shape) < 0.05
            values = [0, sign, 0, infinity, sign | infinity, infinity, infinity + 1, 2 * sign - 1, infinity - 1]
            array[chosen] = rng.choice(np.array(values, array.dtype), chosen.sum())
    if data == "sparse":  # In the last warp, every term is -0.
        a[-32:], b[-32:], c[-32:] = 0x8000, 0x3C00, 1 << 8 * c.itemsize - 1
    return a, b, c


def _integer_operands(rng, form):
    """The second warp's sums start near the ends of the range, and many of them pass those."""
    (_, a), (_, b), (_, c) = operands_of(form)
    sums = rng.randint(-20_000, 20_000, (64, c)).astype(np.uint32)
    sums[32:] += 2**31
    return rng.randint(0, 256, (64, a), np.uint8), rng.randint(0, 256, (64, b), np.uint8), sums


def mma_cases():
    cases = []
    for form, data in itertools.product(FLOAT_FORMS, FLOAT_DATA):
        label = f"{form} {data}"
        cases.append(Case(label, name_of(form), _float_operands(_generator(label), form, data), 32 * WARPS))
    return cases + [Case(form, name_of(form), _integer_operands(_generator(form), form), 64) for form in INTEGER_FORMS]


LDMATRIX_FORMS = [f"x{count}{trans}" for count in (1, 2, 4) for trans in ("", ".trans")]
TILE_ROWS = 512  # of 16 bytes


def _ldmatrix_kernel(form):
    """Element i of the tile is i, and lane t points to row a[t]."""
    count = int(form[1])
    registers = ", ".join(f"%{i}" for i in range(count))
    outputs = ", ".join(f'"=r"(c[{count} * t + {i}])' for i in range(count))
    body = f"""__shared__ __align__(128) unsigned tile[{4 * TILE_ROWS}];
    for (int i = t; i < {4 * TILE_ROWS}; i += blockDim.x) tile[i] = 2 * i | (2 * i + 1) << 16;
    __syncthreads();
    asm volatile("ldmatrix.sync.aligned.m8n8.{form}.shared.b16 {{{registers}}}, [%{count}];"
                 : {outputs} : "r"((unsigned)__cvta_generic_to_shared(tile) + 16 * a[t]) : "memory");"""
    return _kernel(name_of(form), body)


def _ldmatrix_case(label, form, rows):
    return Case(
        label, name_of(form), (np.int32(rows), np.int32([0]), np.zeros((len(rows), int(form[1])), "i4")), len(rows)
    )


def _copy_kernel(size):
    """Thread t copies b[t] of its `size` bytes, over shared memory that holds other values."""
    words = size // 4
    body = f"""__shared__ __align__(16) int tile[32 * {words}];
    for (int i = 0; i < {words}; i++) tile[{words} * t + i] = -1;
    __syncthreads();
    asm volatile("cp.async.{"cg" if size == 16 else "ca"}.shared.global [%0], [%1], {size}, %2; cp.async.wait_all;"
                 :: "r"((unsigned)__cvta_generic_to_shared(tile + {words} * t)), "l"(a + {words} * t), "r"(b[t])
                 : "memory");
    __syncthreads();
    for (int i = 0; i < {words}; i++) c[32 * i + t] = tile[32 * i + t];"""
    return _kernel(f"copy_{size}", body)


def movement_cases():
    rng = _generator("movement")
    cases = [_ldmatrix_case(f"ldmatrix.{form}", form, rng.permutation(TILE_ROWS)[:64]) for form in LDMATRIX_FORMS]
    cases.append(Case("movmatrix", "move", (np.int32([0]), np.int32([0]), np.arange(128, dtype=np.uint16)), 64))
    for size in (4, 8, 16):
        data, sizes = rng.randint(1, 255, (32, size), np.uint8), np.arange(32, dtype=np.int32) % (size + 1)
        cases.append(Case(f"cp.async {size}", f"copy_{size}", (data, sizes, np.zeros_like(data)), 32))
    return cases


def bank_cases():
    """One warp runs one `ldmatrix`, for Nsight Compute to count its wavefronts. Each pattern gives the lanes' rows."""
    rng, lane = _generator("banks"), np.arange(32)
    row, half = lane % 16, lane // 16
    patterns = {f"rows of {16 * stride} bytes": stride * row + half for stride in (2, 3, 4, 5, 8, 9, 16, 17)}
    patterns |= {
        "contiguous": lane,
        "swizzled rows of 128 bytes": 8 * row + (half ^ row % 8),
        "swizzled rows of 64 bytes": 4 * row + (half ^ row // 2 % 4),
        "half swizzled": 8 * row + (half ^ row % 4),
        "one row": 0 * lane,
        "pairs of lanes share a row": lane // 2,
        "pairs of lanes share a row, in one bank": lane // 2 * 8,
        "all matrices are the same": lane % 8,
        "each matrix has its own banks": lane % 8 * 8 + lane // 8,
        "only the last lanes conflict": np.where(lane < 16, lane, 8 * lane),
        **{f"random {number}": rng.randint(0, (16, TILE_ROWS)[number % 2], 32) for number in range(4)},
    }
    return [_ldmatrix_case(f"{form}: {name}", form, patterns[name]) for form in LDMATRIX_FORMS for name in patterns]


# m, the types of the factors, of C and of D, the layouts of A, B and the accumulators, and where A and B are.
WMMA_FORMS = [
    line.split()
    for line in """
        16 half float float row col row global
        16 half half half col row col shared
        16 half half float row col col shared
        16 half float half col row row global
        16 nv_bfloat16 float float col col row shared
        16 int8_t int int row col row shared
        16 uint8_t int int col row col global
        32 half float float col col col shared
        32 nv_bfloat16 float float row row row global
        32 int8_t int int row col row shared
        8 half half half row row row shared
        8 nv_bfloat16 float float col col col global
        8 uint8_t int int row col row shared
    """.strip().split("\n")
]
WMMA_TYPES = {"half": "f16", "nv_bfloat16": "bf16", "float": "f32", "int": "s32", "int8_t": "s8", "uint8_t": "u8"}
STRIDE, SLOT = 32, 32 * 32  # A matrix lies in a slot of so many elements.


def _wmma_kernel(form):
    """`c` has five slots of words: C, D, and then 16 elements a lane of the fragments of A, B and C."""
    m, factor, c_type, d_type, a_layout, b_layout, c_layout, space = form
    shape = f"{m}, {256 // int(m)}, 16"
    staging = f"""__shared__ __align__(32) int tiles[2][{SLOT} * sizeof({factor}) / 4];
    for (int i = t; i < sizeof(tiles[0]) / 4; i += 32) tiles[0][i] = a[i], tiles[1][i] = b[i];
    __syncwarp();
    a = tiles[0], b = tiles[1];"""
    body = f"""{staging if space == "shared" else ""}
    fragment<matrix_a, {shape}, {factor}, {a_layout}_major> left;
    fragment<matrix_b, {shape}, {factor}, {b_layout}_major> right;
    fragment<accumulator, {shape}, {c_type}> addend;
    fragment<accumulator, {shape}, {d_type}> sum;
    load_matrix_sync(left, (const {factor}*)a, {STRIDE});
    load_matrix_sync(right, (const {factor}*)b, {STRIDE});
    load_matrix_sync(addend, (const {c_type}*)c, {STRIDE}, mem_{c_layout}_major);
    mma_sync(sum, left, right, addend);
    store_matrix_sync(({d_type}*)(c + {SLOT}), sum, {STRIDE}, mem_{c_layout}_major);
    list(left, c + 2 * {SLOT}), list(right, c + 3 * {SLOT}), list(addend, c + 4 * {SLOT});"""
    return _kernel("_".join(["wmma", *form]), body)


def wmma_cases():
    cases = []
    for form in WMMA_FORMS:
        label, rng = " ".join(["wmma", *form]), _generator("".join(form))
        a, b, addend = (
            _floats(rng, each, SLOT, -2, 1) if each in FLOATS else rng.randint(0, 256, SLOT).astype(f"u{SIZES[each]}")
            for each in map(WMMA_TYPES.get, (form[1], form[1], form[2]))
        )
        c = np.zeros((5, SLOT), np.int32)
        c[0].view(addend.dtype)[:SLOT] = addend
        cases.append(Case(label, label.replace(" ", "_"), (a, b, c), 32))
    return cases


PTX_SOURCE = "".join(
    [
        *map(_mma_kernel, FLOAT_FORMS + INTEGER_FORMS),
        *map(_ldmatrix_kernel, LDMATRIX_FORMS),
        *map(_copy_kernel, (4, 8, 16)),
        _kernel("move", 'asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(c[t]));'),
    ]
)
WMMA_PREAMBLE = """#include <mma.h>
#include <stdint.h>
using namespace nvcuda::wmma;

template <class Fragment> __device__ void list(const Fragment& fragment, int* slot) {
    auto* elements = (typename Fragment::element_type*)slot + 16 * threadIdx.x;
    for (int i = 0; i < fragment.num_elements; i++) elements[i] = fragment.x[i];
}
"""


def wmma_source(forms=WMMA_FORMS):
    return WMMA_PREAMBLE + "".join(map(_wmma_kernel, forms))


def groups():
    """Each source, and the cases whose outputs are recorded."""
    return {"ptx": (PTX_SOURCE, mma_cases() + movement_cases()), "wmma": (wmma_source(), wmma_cases())}


def fingerprint(*groups):
    digest = hashlib.sha256()
    for source, cases in groups:
        digest.update(source.encode())
        for case in cases:
            digest.update(f"{case.label} {case.kernel} {case.threads}".encode() + b"".join(case.arguments))
    return digest.hexdigest()


def encode(words):
    return base64.b64encode(zlib.compress(words.tobytes(), 9)).decode("ascii")


def decode(text):
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), np.int32)
