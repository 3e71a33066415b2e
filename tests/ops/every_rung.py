"""Launches every kernel of every rung on awkward input, for compute-sanitizer to watch."""

import contextlib
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import ggml_edu as ge
from ggml_edu import cuda, ops
from ggml_edu.ops import flash_attn, mul_mat, mul_mat_id
from ggml_edu.ops.core import accuracy, examples
from ggml_edu.ops.core.op import RungLimit

SHAPES = [(1, 1, 1), (5, 130, 9), (260, 8, 3), (1031, 3, 2), (70_004, 1, 1)]
VIEWS = ["contiguous", "padded", "reversed"]


def jobs():
    """Each job is an op, its example, a view and the rungs to run."""
    for op, ne, view in itertools.product(ops.all_ops().values(), SHAPES, VIEWS):
        yield op, ne, view, [rung.name for rung in op.rungs]
    # The kernels for many columns, with each width of copy, and then the largest tiles.
    tiled = ["shared", "registers", "tensor_cores", "pipelined", "tuned"]
    for kind, k in zip(mul_mat.TYPES * 2, (96, 200, 256, 192, 97, 97, 96, 256), strict=True):
        yield mul_mat.OP, mul_mat.linear(k, 515, 270, kind), "contiguous", tiled
        yield mul_mat_id.OP, mul_mat_id.experts(k, 130, 1, 140, kind), "contiguous", ["tuned"]
    for kind in mul_mat.TYPES:
        yield mul_mat.OP, mul_mat.linear(256, 4092, 1021, kind), "contiguous", ["tuned"]
    for d in (64, 128):
        yield flash_attn.OP, flash_attn.layer(d, 264, 8, 150, 130), "contiguous", ["tuned"]


def run(op, example, view, rungs):
    inputs, params = examples.random_inputs(op, example, view)
    right = accuracy.expected(op, inputs, **params)
    for rung in rungs:
        with contextlib.suppress(RungLimit):
            result = getattr(ge, op.name)(*inputs, **params, rung=rung)
            assert right.worst_error(result) <= 1, (op.name, rung, example, view)


cuda.backend()
with ThreadPoolExecutor(os.cpu_count()) as pool:  # Most of the time goes into compiling.
    list(pool.map(lambda job: run(*job), jobs()))
print("every rung ran")
