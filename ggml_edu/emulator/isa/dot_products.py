"""The arithmetic of an H100's tensor cores, which is not IEEE 754's.

The products are exact. They and the accumulator are aligned to the largest exponent among them, cut to 25 bits after
the point, and added at once. A float32 result is then rounded toward zero, and a float16 result to nearest. This model
is from Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores" (arXiv 2512.07004). Infinities and NaN follow
Microsoft's MMA-Sim. A result of zero is never negative, as a recording from an H100 shows.

The arguments hold bits, and have the warps on their last axis: `a[k, m, warp]`, `b[k, n, warp]` and `c[m, n, warp]`.
"""

import functools

import numpy as np

from ggml_edu.emulator.isa.rounding import FORMATS, widen
from ggml_edu.emulator.ptx.values import DTYPES

FRACTION_BITS = 25
LEAST_ALIGNMENT = -133  # Terms are never aligned to a smaller exponent.
NO_EXPONENT = -1000  # of zero, which takes no part in the alignment
WARPS_AT_ONCE = 64  # so that their products stay in the CPU's cache


def of_integers(a: np.ndarray, b: np.ndarray, c: np.ndarray, types: list[str], saturates: bool) -> np.ndarray:
    """The bits of D. A sum of 32 products of bytes is exact in float32, in which NumPy multiplies fastest."""
    left = a.view(DTYPES[types[1]]).transpose(2, 1, 0).astype(np.float32, order="C")
    right = b.view(DTYPES[types[2]]).transpose(2, 0, 1).astype(np.float32, order="C")
    total = (left @ right).transpose(1, 2, 0).astype(np.int64) + c.view(np.int32)
    return (total.clip(-(2**31), 2**31 - 1) if saturates else total).astype(np.uint32)


def of_floats(a: np.ndarray, b: np.ndarray, c: np.ndarray, types: list[str]) -> np.ndarray:
    """The bits of D."""
    sum_type, factor_type = types[:2]
    parts = [slice(start, start + WARPS_AT_ONCE) for start in range(0, c.shape[-1], WARPS_AT_ONCE)]
    sums = [_aligned_sum(a[..., part], b[..., part], c[..., part], factor_type, sum_type) for part in parts]
    total = np.concatenate(sums, axis=-1)
    rounded = total.astype(DTYPES[sum_type])
    bits = rounded.view(c.dtype)
    if sum_type == "f32":
        bits -= (np.abs(rounded) > np.abs(total)) & (np.abs(total) < 2.0**128)
    bits[rounded == 0] = 0
    bits[np.isnan(total)] = np.iinfo(bits.dtype).max >> 1
    return bits


def _exponents(values: np.ndarray, ptx_type: str) -> np.ndarray:
    """Those in the numbers' bits, so all subnormal numbers have the same."""
    exponents = np.maximum(np.frexp(values)[1] - 1, FORMATS[ptx_type][1])
    return np.where(values == 0, NO_EXPONENT, exponents).astype(np.int16)


@functools.cache
def _tables(ptx_type: str) -> tuple[np.ndarray, np.ndarray]:
    """The value and the exponent of every 16-bit float. The values' type can hold any product exactly."""
    values = widen(np.arange(2**16, dtype=np.uint16).view(DTYPES[ptx_type]), ptx_type)
    return values.astype(np.float32 if ptx_type == "f16" else np.float64), _exponents(values, ptx_type)


def _aligned_sum(a: np.ndarray, b: np.ndarray, c: np.ndarray, factor_type: str, sum_type: str) -> np.ndarray:
    """The sum before its last rounding, as a float64."""
    values, exponents = _tables(factor_type)
    left, right, addend = values.take(a), values.take(b), widen(c.view(DTYPES[sum_type]), sum_type)
    largest = (exponents.take(a)[:, :, None] + exponents.take(b)[:, None]).max(axis=0)
    largest = np.maximum(np.maximum(largest, _exponents(addend, sum_type)), LEAST_ALIGNMENT)
    scale = np.ldexp(1.0, FRACTION_BITS - largest)
    products = left[:, :, None] * right[:, None]
    products *= np.minimum(scale, np.finfo(values.dtype).max).astype(values.dtype)  # A larger scale meets only zeros.
    total = (products.astype(np.int32).sum(axis=0, dtype=np.int32) + np.trunc(addend * scale)) / scale
    if np.isfinite(left).all() and np.isfinite(right).all():
        return total
    plain = (left[:, :, None] * right[:, None]).sum(axis=0) + addend
    return np.where(np.isfinite(plain), total, plain)
