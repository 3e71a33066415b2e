"""Time the tiles that mul_mat's rung tuned might use, on this GPU: python benchmarks/tune_mul_mat.py [FILE]

Each tile runs on each compute-bound case, after a check of its result, and beside cuBLAS if PyTorch is installed. The
tables show what the rule in ggml_edu/ops/core/product_tiles.py chose and what was faster. A tile is named by its
columns x rows. FILE gets every time, as a recording.
"""

import functools
import sys
from collections.abc import Sequence
from pathlib import Path

from ggml_edu.bench import tuning
from ggml_edu.bench.paper import paper_tensors
from ggml_edu.bench.workload import BenchmarkCase, cases_of
from ggml_edu.ops import mul_mat
from ggml_edu.ops.core import product_tiles
from ggml_edu.ops.core.launch import Device
from ggml_edu.ops.core.op import Rung
from ggml_edu.ops.core.product_tiles import Tile

# Tried beside the tiles that the rule chooses from: other shapes of warp, more warps, and other numbers of stages.
HALF_RIVALS = (
    Tile(128, 256, 64, 64, 3),
    Tile(256, 128, 64, 64, 4),
    Tile(256, 112, 32, 112, 4),
    Tile(128, 128, 64, 64, 3, 2),
    Tile(128, 128, 64, 32, 5),
    Tile(128, 128, 64, 32, 3, 2),
    Tile(128, 64, 64, 32, 4, 2),
)
QUANTIZED_RIVALS = (*HALF_RIVALS, Tile(128, 256, 64, 64, 4), Tile(256, 128, 128, 32, 4), Tile(32, 32, 32, 16, 8, 2))
FLOAT_RIVALS = (
    Tile(128, 128, 32, 64),
    Tile(128, 128, 64, 32),
    Tile(128, 128, 64, 64),
    Tile(128, 256, 64, 64),
    Tile(128, 128, 32, 32),
    Tile(64, 128, 32, 64),
    Tile(64, 128, 32, 32, resident=2),
)


def label(tile: Tile) -> str:
    warp = f"{tile.warp_columns}x{tile.warp_rows}"
    return f"{tile.columns}x{tile.rows}, warps of {warp}, {tile.stages} stages, {tile.resident} resident"


def candidates(device: Device, case: BenchmarkCase) -> list[Rung]:
    """A rung for each tile that fits the device, and is at most half empty on this case."""
    (dst, src0, _), _ = paper_tensors(case)
    rivals = FLOAT_RIVALS if src0.type == "f32" else QUANTIZED_RIVALS if src0.type.is_quantized else HALF_RIVALS
    tiles = [product_tiles.fitted(device, tile, src0.type) for tile in (*product_tiles.menu(src0.type), *rivals)]
    return [
        Rung(label(tile), "", functools.partial(mul_mat.plan_tiled, tile=tile))
        for tile in dict.fromkeys(tiles)
        if tile.has_enough_stages and tile.columns <= 2 * dst.ne[1]
    ]


def choice(device: Device, case: BenchmarkCase) -> str:
    (dst, src0, _), _ = paper_tensors(case)
    return label(product_tiles.tile_for(device, src0, dst.ne[1], 1))


def tune(cases: Sequence[BenchmarkCase], file: Path | None = None) -> str:
    return tuning.sweep(cases, candidates, choice, file)


if __name__ == "__main__":
    print(tune(cases_of(mul_mat.OP, ["compute"]), *map(Path, sys.argv[1:2])))
