"""The project's targets for rung tuned on an H100, each met or missed: python benchmarks/gpu_targets.py [RECORDING]

It reads the shipped recording, or one from `ggml-edu bench --json`, and exits with 1 if a target is missed.
"""

import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence

from ggml_edu.bench.recording import BASELINES, Recording, Result, load
from ggml_edu.bench.report import FUSED, Times, of_ceiling, of_torch, table, timed, title
from ggml_edu.bench.workload import BenchmarkCase, cases_of
from ggml_edu.ops import flash_attn, mul_mat

LARGE = 100_000_000  # bytes; below this, starting and finishing take a visible part of the time
FIRST_OPS = ("alibi", "add_id", "multi_add", "mul_multi_add", "count_equal", "mean")
OTHERS = ("ggml", *BASELINES)

Target = tuple[str, str, str, bool]  # the measure, its target, what was measured, and whether that meets it


def speedup(cases: Iterable[Times], baseline: str) -> float:
    """How many times faster rung tuned is than `baseline`, as a geometric mean."""
    return statistics.geometric_mean(case[baseline].us / case["tuned"].us for case in cases)


def best_baseline(case: Times) -> Result:
    return min((case[name] for name in OTHERS if name in case), key=lambda result: result.us)


def is_beaten(case: Times) -> bool:
    """Is a baseline faster than rung tuned, by more than both 2% and 0.1 microseconds?"""
    return any(case["tuned"].us > max(1.02 * case[name].us, case[name].us + 0.1) for name in OTHERS if name in case)


def _lowest(measure: str, cases: Sequence[Times], target: float) -> Iterator[Target]:
    if cases:
        worst = min(cases, key=of_ceiling)
        under = sum(of_ceiling(case) < target for case in cases)
        found = f"lowest {of_ceiling(worst):.3f} ({title(worst)}); {under} of {len(cases)} under"
        yield measure, f"{target:.2f} of the ceiling", found, under == 0


def _against_baselines(
    whose: str, standard: Sequence[Times], awkward: Sequence[Times], **means: float
) -> Iterator[Target]:
    if cases := [*standard, *awkward]:
        lost = [f"{title(case)} ({best_baseline(case).contender})" for case in cases if is_beaten(case)]
        found = f"slower on {len(lost)} of {len(cases)}" + (": " + "; ".join(lost) if lost else "")
        yield f"{whose}: against the best of ggml and the baselines", "no slower, within 2% or 0.1 µs", found, not lost
    for baseline, target in means.items():
        if cases := [case for case in standard if baseline in case]:
            ratio = speedup(cases, baseline)
            measure = f"{whose}: geometric mean of {len(cases)} standard cases"
            yield measure, f"{target} × {baseline}", f"{ratio:.3f} ×", ratio >= target


def products(kind: str, only_large: bool) -> list[BenchmarkCase]:
    """mul_mat's compute-bound cases with both inputs of one type: those of the five large shapes, or all."""
    cases = [case for case in cases_of(mul_mat.OP, ["compute"]) if list(case.given.types) == [kind, kind]]
    return [case for case in cases if not only_large or (*case.ne, case.given.inputs[1][1]) in mul_mat.LARGE_SHAPES]


def compute_targets() -> Iterator[tuple[str, float, str, list[BenchmarkCase]]]:
    """Each measure, the share of a baseline's speed that it should reach, that baseline, and its cases."""
    for kind, share, baseline in (("f32", 0.80, "cuBLAS without TF32"), ("f16", 0.65, "cuBLAS")):
        for only_large in (True, False):
            cases = products(kind, only_large)
            shapes = f"the {len(cases)} large shapes" if only_large else f"all {len(cases)} shapes"
            yield f"mul_mat in {kind}: geometric mean of {shapes}", share, baseline, cases
    for case in cases_of(flash_attn.OP, ["compute"]):
        if case.ne[1] == 2048:
            yield f"causal flash_attn, 2,048 tokens, heads of {case.ne[0]}", 0.80, "PyTorch's FlashAttention-2", [case]


def _against_libraries(recording: Recording) -> Iterator[Target]:
    """A group that was recorded must have every case: one that a kernel got wrong is a miss."""
    found = {title(case): case for case in timed(recording, kind="compute") if "torch_eager" in case}
    for measure, share, baseline, cases in compute_targets():
        if recording.select(op=cases[0].op.name, kind="compute"):
            ratios = [of_torch(found[name]) for case in cases if (name := f"{case.op.name} {case.name}") in found]
            if len(ratios) < len(cases):
                yield measure, f"{share:.2f} of {baseline}", f"only {len(ratios)} were timed", False
            else:
                mean = statistics.geometric_mean(ratios)
                yield measure, f"{share:.2f} of {baseline}", f"{mean:.3f}; lowest {min(ratios):.3f}", mean >= share


def targets(recording: Recording) -> Iterator[Target]:
    """Each target that the recording has the figures for."""

    def cases(kind: str, first: bool) -> list[Times]:
        return [case for case in timed(recording, kind=kind) if (case["tuned"].op in FIRST_OPS) == first]

    standard, awkward, sweep = (cases(kind, first=True) for kind in ("standard", "awkward", "sweep"))
    large = [case for case in standard if case["tuned"].bytes >= LARGE]
    yield from _lowest("first six ops: standard cases of 100 MB or more", large, 0.97)
    yield from _lowest("first six ops: awkward cases", awkward, 0.90)
    yield from _lowest("first six ops: the sweep of row lengths", sweep, 0.75)
    yield from _against_baselines("first six ops", standard, awkward, ggml=1.85, torch_compile=1.0)
    standard, awkward = (cases(kind, first=False) for kind in ("standard", "awkward"))
    yield from _against_baselines("the model's ops", standard, awkward, torch_compile=1.0)

    yield from _against_libraries(recording)

    if fused := [case for case in timed(recording, op=FUSED) if "ggml" in case]:
        largest = max(fused, key=lambda case: case["tuned"].bytes)
        ratio = speedup([largest], "ggml")
        yield title(largest), "3 × ggml's two kernels", f"{ratio:.2f} ×", ratio >= 3

    if recording.host_us:
        bare, slowest = recording.host_us["bare"], max(recording.host_us.values())
        found = f"at most {slowest / bare:.1f} × ({slowest:.1f} µs against {bare:.1f})"
        yield "host time of a warm call", "4 × a bare prepared call", found, slowest <= 4 * bare
    for whose, first in (("first six ops", True), ("the model's ops", False)):
        if extra := {op: nbytes for op, nbytes in recording.extra_bytes.items() if (op in FIRST_OPS) == first}:
            op = max(extra, key=extra.__getitem__)
            found = f"at most {extra[op]:,} bytes ({op})"
            yield f"{whose}: device memory beyond inputs and output", "under 1 MB", found, extra[op] < 10**6


def markdown(recording: Recording) -> str:
    rows = [(*target[:3], "met" if target[3] else "**missed**") for target in targets(recording)]
    rows += [
        (measure, f"{share:.2f} of {baseline}", "", "**not measured**")
        for measure, share, baseline, _ in compute_targets()
        if all(row[0] != measure for row in rows)
    ]
    return table(["measure", "target", "measured", "verdict"], rows) + "\n"


if __name__ == "__main__":
    chosen = load(*sys.argv[1:2])
    print(markdown(chosen))
    sys.exit(0 if all(met for *_, met in targets(chosen)) else 1)
