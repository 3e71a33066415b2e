"""A recording as Markdown tables."""

import statistics
from collections.abc import Iterable, Sequence

from ggml_edu.bench.recording import BASELINES, Recording, Result

FUSED = "add_id_mul_multi_add"

Times = dict[str, Result]  # one case's results, by implementation


def of_ceiling(case: Times) -> float:
    return case["ceiling"].us / case["tuned"].us


def title(case: Times) -> str:
    return f"{case['ceiling'].op} {case['ceiling'].case}"


def timed(recording: Recording, **wanted: str) -> list[Times]:
    return [case for case in recording.cases(**wanted) if "tuned" in case]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _microseconds(result: Result | None) -> str:
    return "" if result is None else f"{result.us:.{2 if result.us < 10 else 1}f}"


def _case_table(cases: Sequence[Times]) -> str:
    names = [name for name in ("tuned", "ggml", *BASELINES, "ceiling") if any(name in case for case in cases)]
    rows = [
        [
            title(case),
            f"{case['tuned'].bytes / 1e6:.3g}" if case["tuned"].bytes < 1e9 else f"{case['tuned'].bytes / 1e6:.0f}",
        ]
        + [_microseconds(case.get(name)) for name in names]
        + [f"{of_ceiling(case):.3f}"]
        for case in cases
    ]
    return table(["case", "MB", *names, "tuned, of ceiling"], rows)


def of_torch(case: Times) -> float:
    """Rung tuned's speed as a share of PyTorch's, which calls NVIDIA's libraries."""
    return case["torch_eager"].us / case["tuned"].us


def _compute_table(cases: Sequence[Times]) -> str:
    names = [name for name in ("tuned", "ggml", *BASELINES) if any(name in case for case in cases)]
    rows = [
        [title(case), f"{case['tuned'].flops / 1e9:.3g}", _microseconds(case["tuned"])]
        + [f"{case[name].tflop_per_s:.1f}" if name in case else "" for name in names]
        + [f"{of_torch(case):.3f}" if "torch_eager" in case else ""]
        for case in cases
    ]
    return table(["case", "GFLOP", "tuned, µs", *(f"{name}, TFLOP/s" for name in names), "tuned, of PyTorch"], rows)


def _sweep_table(recording: Recording) -> str:
    rows = []
    for op in dict.fromkeys(result.op for result in recording.select(kind="sweep")):
        cases = timed(recording, op=op, kind="sweep")
        worst, median = min(cases, key=of_ceiling), statistics.median(map(of_ceiling, cases))
        rows.append([op, str(len(cases)), f"{median:.3f}", f"{of_ceiling(worst):.3f}", f"{worst['tuned'].ne[0]:,}"])
    return table(["op", "row lengths", "median, of ceiling", "lowest", "at length"], rows)


def markdown(recording: Recording) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in recording.versions.items())
    parts = [f"Measured on an {recording.device} on {recording.date} ({versions}). Times are µs per call."]
    for date in sorted(set(recording.dates.values())):
        parts.append(f"Timed on {date}: {', '.join(group for group, on in recording.dates.items() if on == date)}.")
    groups = {result.group: (result.op, result.kind) for result in recording.results}
    if stale := [group for group, (op, kind) in groups.items() if recording.is_stale(op, kind)]:
        parts.append(f"**Stale:** the kernels or launch rules of {', '.join(stale)} have changed since.")
    if recording.limits:
        parts.append(
            "Limits: copy {copy_gb_per_s:,} GB/s and read-only {read_gb_per_s:,} GB/s at 1 GB; an empty kernel "
            "{empty_kernel_us:.2f} µs; float32 arithmetic {fp32_gflop_per_s:,} GFLOP/s.".format(**recording.limits)
        )
    for kind in ("standard", "awkward"):
        if cases := timed(recording, kind=kind):
            parts += [f"### {kind.capitalize()} cases", _case_table(cases)]
    if cases := timed(recording, kind="compute"):
        parts += ["### Compute-bound cases", _compute_table(cases)]
    if recording.select(kind="sweep"):
        parts += ["### Sweep of row lengths", _sweep_table(recording)]
    if fused := timed(recording, op=FUSED):
        parts += ["### The fused tail", _case_table(fused)]
    if recording.omitted:
        parts += ["### Not timed", "\n".join(f"- {reason}" for reason in recording.omitted)]
    return "\n\n".join(parts) + "\n"
