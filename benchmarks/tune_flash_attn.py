"""Time the tilings that flash_attn's tensor cores might use, on this GPU: python benchmarks/tune_flash_attn.py [FILE]

Each tiling runs on each causal prefill, after a check of its result, and beside PyTorch if that is installed. The
tables show what the rule in ggml_edu/ops/flash_attn.py chose and what was faster. They also have the decode kernel, on
the cases with few queries. A tile is named by its queries x keys. FILE gets every time, as a recording.
"""

import functools
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from ggml_edu.bench import run, tuning
from ggml_edu.bench.implementations import Implementation
from ggml_edu.bench.paper import paper_tensors
from ggml_edu.bench.workload import BenchmarkCase, Workload, cases_of
from ggml_edu.ops import flash_attn
from ggml_edu.ops.core.launch import Device
from ggml_edu.ops.core.op import Rung
from ggml_edu.ops.flash_attn import Tiling

# By the size of a head, tried beside the tilings that the rule chooses from.
OTHER_TILINGS = {
    64: (
        Tiling(4, 2, 64, False, 2),
        Tiling(4, 2, 128, False, 2),
        Tiling(4, 2, 32, True, 3),
        Tiling(4, 1, 64, True, 3),
        Tiling(4, 1, 64, False, 4),
        Tiling(8, 1, 64, False, 2),
        Tiling(8, 2, 64, True, 1),
        Tiling(2, 1, 64, True, 4),
    ),
    128: (
        Tiling(4, 2, 32, False, 2),
        Tiling(4, 1, 64, False, 3),
        Tiling(4, 1, 32, True, 3),
        Tiling(4, 1, 128, True, 2),
        Tiling(8, 1, 128, True, 1),
        Tiling(8, 2, 64, False, 1),
        Tiling(2, 1, 64, True, 4),
    ),
}
# Beside the op's own cases: the prompts of two smaller models, and where rung tuned changes kernels.
OTHER_CASES = (
    flash_attn.layer(64, 9, 3, 512, 512),
    flash_attn.layer(64, 32, 8, 512, 512),
    *(flash_attn.layer(128, 32, 8, 4096, n_queries) for n_queries in (4, 8, 16)),
)


def label(tiling: Tiling) -> str:
    where = "registers" if tiling.q_in_registers else "shared memory"
    return f"{tiling.queries}x{tiling.keys}, {tiling.warps} warps, q in {where}, {tiling.resident} resident"


def candidates(device: Device, case: BenchmarkCase) -> list[Rung]:
    """A rung for each tiling that fits the device."""
    d, n_queries = case.ne[:2]
    rungs = [
        Rung(label(tiling), "", functools.partial(flash_attn.plan_tensor_cores, tiling=tiling))
        for tiling in (*flash_attn.TILINGS[d], *OTHER_TILINGS[d])
        if tiling.shared_bytes(d, d) <= device.most_shared_bytes
    ]
    return rungs + [Rung("the decode kernel", "", flash_attn.plan_decode)] * (n_queries <= 2 * flash_attn.MANY_QUERIES)


def choice(device: Device, case: BenchmarkCase) -> str:
    tensors, params = paper_tensors(case)
    return label(flash_attn.tiling_for(device, flash_attn.Attention(*tensors, **params)))


def baselines(workload: Workload) -> Iterable[Implementation]:
    """PyTorch's causal mask is ours only if there is a query for each key."""
    q, k, *_ = workload.problem.inputs
    return run.baselines(workload) if q.ne[1] == k.ne[1] else ()


def tune(cases: Sequence[BenchmarkCase], file: Path | None = None) -> str:
    return tuning.sweep(cases, candidates, choice, file, baselines)


if __name__ == "__main__":
    others = [BenchmarkCase(flash_attn.OP, "compute", example) for example in OTHER_CASES]
    print(tune([*others, *cases_of(flash_attn.OP, ["compute"])], *map(Path, sys.argv[1:2])))
