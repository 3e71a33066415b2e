"""Launches every kernel of every rung on awkward input, for compute-sanitizer to watch."""

import contextlib
import dataclasses
import functools
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

from ggml_edu import cuda, ops
from ggml_edu.ops import flash_attn, mul_mat, mul_mat_id
from ggml_edu.ops.core import accuracy, examples, product_tiles
from ggml_edu.ops.core.call import call
from ggml_edu.ops.core.launch import Device
from ggml_edu.ops.core.op import Rung, RungLimit

SHAPES = [(1, 1, 1), (5, 130, 9), (260, 8, 3), (1031, 3, 2), (70_004, 1, 1)]
VIEWS = ["contiguous", "padded", "reversed"]
DEVICE = Device(cuda.backend())


def with_rungs(op, *names):
    return dataclasses.replace(op, rungs=tuple(map(op.rung, names)))


def with_plan(op, plan, **choice):
    return dataclasses.replace(op, rungs=(Rung("tuned", "", functools.partial(plan, **choice)),))


def jobs():
    """Each job is an op with the rungs to run, an example and a view."""
    # racecheck is slow on shared memory, so the tiled rungs of mul_mat get only the small cases below.
    mat_vec = with_rungs(mul_mat.OP, "naive", "warp", "dp4a", "ggml", "tuned")
    yield from itertools.product((ops.all_ops() | {"mul_mat": mat_vec}).values(), SHAPES, VIEWS)
    # The kernels for many columns, with each width of copy.
    tiled = with_rungs(mul_mat.OP, "shared", "registers", "tensor_cores", "pipelined", "tuned")
    grouped = with_rungs(mul_mat_id.OP, "tuned")
    for kind, k in zip(mul_mat.TYPES * 2, (96, 200, 256, 192, 97, 97, 96, 256), strict=True):
        yield tiled, mul_mat.linear(k, 67, 70, kind), "contiguous"
        yield grouped, mul_mat_id.experts(k, 130 if kind == "f32" else 34, 1, 140, kind), "contiguous"
    # Only large inputs choose the large tiles, so here each is given a small one.
    for kind in mul_mat.TYPES:
        for tile in (product_tiles.fitted(DEVICE, each, kind) for each in product_tiles.menu(kind)):
            if tile.has_enough_stages:
                case = mul_mat.linear(64 if kind == "f32" else 512, tile.rows + 4, tile.columns - 3, kind)
                yield with_plan(mul_mat.OP, mul_mat.plan_tiled, tile=tile), case, "contiguous"
    for d, tilings in flash_attn.TILINGS.items():
        for tiling in tilings:
            op = with_plan(flash_attn.OP, flash_attn.plan_tensor_cores, tiling=tiling)
            yield op, flash_attn.layer(d, 2, 1, 300, 130), "contiguous"


def run(op, example, view):
    inputs, params = examples.random_inputs(op, example, view)
    right = accuracy.expected(op, inputs, **params)
    excused = [RungLimit] if example in SHAPES else []  # Every other case was chosen for its rungs.
    for rung in op.rungs:
        with contextlib.suppress(*excused):
            result = call(op, inputs, rung.name, None, None, **params)
            assert right.worst_error(result) <= 1, (op.name, rung.name, example, view)


with ThreadPoolExecutor(os.cpu_count()) as pool:  # Most of the time goes into compiling.
    list(pool.map(lambda job: run(*job), jobs()))
print("every rung ran")
