"""Pictures of a recording. Every time in them was measured on a real GPU; none comes from the emulator."""

import math
import re
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullLocator

from ggml_edu.bench.fingerprint import group_of
from ggml_edu.bench.paper import paper_tensors
from ggml_edu.bench.recording import BASELINES, Recording
from ggml_edu.bench.report import Times, of_torch
from ggml_edu.bench.workload import cases_of, footprint
from ggml_edu.ops import all_ops, find
from ggml_edu.plots import words
from ggml_edu.plots.palette import BLUE, FAINT, INK, MUTED, PAPER, RED, look, tint
from ggml_edu.plots.picture import LEFT, RIGHT, Picture, styled

CHART_HEIGHT = 3.0
INTENSITY_LABEL = "arithmetic intensity (FLOP per byte that the op must move)"
CEILING_STYLE: dict[str, Any] = {"color": INK, "linewidth": 1.1, "linestyle": (0, (4, 2.5))}


@styled
def throughput(recording: Recording, op_name: str) -> Picture:
    """GB/s against size for each rung, under the ceiling that was measured at each size."""
    cases = sorted(_cases(recording, op_name, "scaling"), key=lambda case: case["ceiling"].bytes)
    picture = _start(recording, op_name, f"{op_name} at {words.size(cases[-1]['ceiling'].bytes)}: {_gain(cases[-1])}")
    axes = _line_chart(picture, "bytes that the op must move", "throughput (GB/s)")
    axes.set_xscale("log")
    for name in ["ceiling", *_rungs(op_name, cases)]:
        results = [case[name] for case in cases if name in case]
        _curve(axes, op_name, name, [r.bytes for r in results], [r.gb_per_s for r in results])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda nbytes, _: words.size(nbytes)))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    _label_ends(axes)
    sizes = _size_range(op_name, cases[0]["ceiling"].case, cases[-1]["ceiling"].case)
    picture.paragraph(f"{_ceiling_note(op_name, cases)} {sizes}")
    return picture.finish()


@styled
def sweep(recording: Recording, op_name: str) -> Picture:
    """Each rung's share of the ceiling against the length of a row, with the bytes moved about constant."""
    cases = sorted(_cases(recording, op_name, "sweep"), key=lambda case: case["ceiling"].ne[0])
    shares = {
        name: {case[name].ne[0]: _share(case, name) for case in cases if name in case}
        for name in _rungs(op_name, cases)
    }
    worst = {name: min(shares[name], key=shares[name].__getitem__) for name in _compared(list(shares))}
    lows = [f"{name} {words.percent(shares[name][length])} (rows of {length:,})" for name, length in worst.items()]
    picture = _start(recording, op_name, f"{op_name}'s lowest share of the ceiling: {', '.join(lows)}")
    axes = _line_chart(picture, "row length, ne0 (elements)", "share of the ceiling")
    axes.set_xscale("log", base=16)
    _curve(axes, op_name, "ceiling", [cases[0]["ceiling"].ne[0], cases[-1]["ceiling"].ne[0]], [1, 1])
    for name, by_length in shares.items():
        even = {length: share for length, share in by_length.items() if length.bit_count() == 1}
        odd = {length: share for length, share in by_length.items() if length not in even}
        colour, marker = look(op_name, name)
        axes.plot(list(odd), list(odd.values()), ":", marker=marker, color=colour, mfc=PAPER, ms=4, lw=1)
        _curve(axes, op_name, name, list(even), list(even.values()))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.update_datalim([(1, 0)], updatex=False)  # so that the margin above is a share of the whole height
    _label_ends(axes)
    typical = words.size(statistics.median(case["ceiling"].bytes for case in cases))
    picture.paragraph(f"Filled: a power of two. Hollow: any other length. A typical case moves {typical}.")
    picture.paragraph(_ceiling_note(op_name, cases))
    return picture.finish()


@styled
def ladder(recording: Recording, op_name: str, case: str | Sequence[int] | None = None) -> Picture:
    """A bar for each rung and baseline on one case, given by its name or its `ne`; by default, the largest."""
    results = _one_case(recording, op_name, case)
    names = _rungs(op_name, [results]) + [name for name in results if name in BASELINES]
    picture = _start(recording, op_name, f"{op_name} on {_ne(results)}: {_gain(results)}")
    ideas = {rung.name: rung.idea for rung in all_ops()[op_name].rungs} if op_name in all_ops() else {}
    shares = [_share(results, name) for name in names]
    top, pitch, left = picture.y + 0.3, 0.42, LEFT + 1.1
    axes = picture.chart(left, top, RIGHT - left - 1.9, pitch * len(names))
    axes.barh(names, shares, height=0.42, color=[look(op_name, name)[0] for name in names])
    axes.axvline(1, **CEILING_STYLE)
    axes.set(xlim=(0, 1.02 * max(1, *shares)), ylim=(len(names) - 0.6, -0.6), xlabel="share of the ceiling")
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.tick_params(axis="y", length=0, labelcolor=INK)
    axes.text(1, -0.65, f"ceiling, {words.rounded(results['ceiling'].gb_per_s)} GB/s", ha="right", va="bottom", size=8)
    for x, heading in zip((RIGHT - 1.3, RIGHT - 0.7, RIGHT), ("share", "GB/s", "µs a call"), strict=True):
        picture.write(x, top - 0.08, heading, ha="right", size=8, color=MUTED)
    for row, name in enumerate(names):
        axes.text(0.008, row - 0.25, ideas.get(name, ""), size=7.5, color=MUTED, va="bottom")
        figures = (words.percent(shares[row]), words.rounded(results[name].gb_per_s), words.rounded(results[name].us))
        for x, text in zip((RIGHT - 1.3, RIGHT - 0.7, RIGHT), figures, strict=True):
            picture.write(x, top + (row + 0.6) * pitch, text, ha="right")
    picture.y = top + pitch * len(names) + 0.55
    picture.paragraph(f"The case must move {words.size(results['ceiling'].bytes)}. {_ceiling_note(op_name, [results])}")
    return picture.finish()


@styled
def roofline(
    recording: Recording,
    op_name: str,
    flops: Callable[[tuple[int, ...]], float],
    case: str | Sequence[int] | None = None,
) -> Picture:
    """One case under the GPU's two measured limits. `flops(ne)` counts the arithmetic that the case needs."""
    bandwidth, peak = _roofs(recording)
    results = _one_case(recording, op_name, case)
    intensity, ridge = flops(results["ceiling"].ne) / results["ceiling"].bytes, peak / bandwidth
    if not intensity > 0:
        raise ValueError(f"flops({results['ceiling'].ne}) must be above zero: a roofline's axes are logarithmic.")
    limit = "memory" if intensity < ridge else "arithmetic"
    finding = f"{op_name} lies under the {limit} roof: {words.rounded(intensity, 2)} FLOP per byte"
    picture = _start(recording, op_name, f"{finding}, against a ridge at {words.rounded(ridge, 2)}")

    axes = _line_chart(picture, INTENSITY_LABEL, "arithmetic done (GFLOP/s)")
    low, high = min(intensity, ridge) / 6, max(intensity, ridge) * 12
    roof = ([low, ridge, high], [low * bandwidth, peak, peak])
    axes.loglog(*roof, color=INK, linewidth=1.6, label="_roof")
    axes.fill_between(roof[0][:2], roof[1][:2], color=tint(BLUE, 0.08), zorder=0)
    axes.fill_between(roof[0][1:], roof[1][1:], color=FAINT, zorder=0)
    for position, name in enumerate(_rungs(op_name, [results])):
        colour, marker = look(op_name, name)
        label = f"{name}, {words.rounded(intensity * results[name].gb_per_s)}"
        size = max(10 - position, 6)  # the later are smaller, so that none hides another
        axes.plot(intensity, intensity * results[name].gb_per_s, marker, color=colour, ms=size, mec=PAPER, label=label)
    axes.set(xlim=(low, high), ylim=(None, 2.5 * peak))
    for x, side, text in (
        (ridge / 1.15, "right", f"limited by memory:\n{bandwidth:,.0f} GB/s"),
        (ridge * 1.15, "left", f"limited by arithmetic:\n{peak:,.0f} GFLOP/s"),
    ):
        axes.text(x, 0.05, text, transform=axes.get_xaxis_transform(), ha=side, size=8.5)
    _plain_numbers(axes)
    axes.grid(False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0, borderaxespad=0, reverse=True, fontsize=8)
    picture.paragraph(f"The case is {_ne(results)}. Both roofs were measured; an op that mostly reads may pass a copy.")
    return picture.finish()


@styled
def arithmetic(recording: Recording, op_name: str) -> Picture:
    """TFLOP/s of each rung and baseline on the op's compute-bound series, with the bounds that the GPU's limits set.

    If the recording has no such cases, the picture says so, and shows only the bounds.
    """
    bandwidth, peak = (limit / 1e3 for limit in _roofs(recording))
    cases = sorted(recording.cases(op=op_name, kind="compute_scaling"), key=_intensity)
    if cases and _rungs(op_name, cases[-1:]):
        top = cases[-1][_rungs(op_name, cases[-1:])[-1]]
        finding = f"{op_name}: {top.contender} reaches {words.rounded(top.tflop_per_s)} TFLOP/s on the largest case"
        if {"tuned", "torch_eager"} <= cases[-1].keys():
            finding += f", {words.percent(of_torch(cases[-1]))} of PyTorch's speed"
        picture = _start(recording, op_name, finding, "compute_scaling")
        series = {case["ceiling"].case: _intensity(case) for case in cases}
    else:
        picture = Picture(f"{op_name}: the bounds on its compute-bound cases, which have not been measured")
        picture.paragraph(f"This recording of {recording.device} has no times for these cases, so no rung is drawn.")
        series = _planned_series(op_name)

    axes = _line_chart(picture, INTENSITY_LABEL, "arithmetic done (TFLOP/s)", names_width=1.35)
    ends = [min(series.values()) / 1.3, max(series.values()) * 1.3]
    axes.loglog(ends, [x * bandwidth for x in ends], label="bound: memory", **CEILING_STYLE)
    axes.plot(ends, [peak, peak], label="bound: float32", color=MUTED, linewidth=1.1, linestyle=":")
    for name in _rungs(op_name, cases) + [name for name in BASELINES if any(name in case for case in cases)]:
        timed = [case for case in cases if name in case]
        _curve(axes, op_name, name, list(map(_intensity, timed)), [case[name].tflop_per_s for case in timed])
    _plain_numbers(axes)
    axes.set_xticks(list(series.values()))
    axes.grid(axis="x")
    _label_ends(axes)
    sizes = _size_range(op_name, *(pick(series, key=series.__getitem__) for pick in (min, max)))
    picture.paragraph(
        f"The ticks are the cases. {sizes} The bounds are the intensity times a copy's measured "
        f"{words.rounded(bandwidth)} TB/s and, without tensor cores, the measured {words.rounded(peak)} TFLOP/s."
    )
    return picture.finish()


def _intensity(case: Times) -> float:
    return case["ceiling"].flops / case["ceiling"].bytes


def _planned_series(op_name: str) -> dict[str, float]:
    """The arithmetic intensity of each case in the op's compute-bound series, by name."""
    op = find(op_name)
    layouts = {case.name: paper_tensors(case)[0] for case in cases_of(op, ["compute_scaling"])}
    if not (layouts and op.flops):
        others = words.listed(name for name, other in all_ops().items() if other.cases.compute_scaling)
        raise ValueError(f"{op_name} has no compute-bound series, as {others} have. Use plots.throughput for it.")
    return {name: op.flops(*tensors[1:]) / sum(map(footprint, tensors)) for name, tensors in layouts.items()}


def _roofs(recording: Recording) -> tuple[float, float]:
    """The GPU's measured GB/s, and its GFLOP/s in float32."""
    if missing := {"copy_gb_per_s", "fp32_gflop_per_s"} - recording.limits.keys():
        raise ValueError(f"The recording lacks {words.listed(sorted(missing))}: record again with `ggml-edu bench`.")
    return recording.limits["copy_gb_per_s"], recording.limits["fp32_gflop_per_s"]


def _plain_numbers(axes: Axes) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda number, _: words.rounded(number)))
        axis.set_minor_locator(NullLocator())


def _cases(recording: Recording, op_name: str, *kinds: str) -> list[Times]:
    """The op's cases of these kinds on which a ceiling and a rung were timed."""
    if not isinstance(recording, Recording):
        raise TypeError(f"recording must be a Recording, not {type(recording).__name__}: see ggml_edu.bench.")
    cases = [case for kind in kinds for case in recording.cases(op=op_name, kind=kind)]
    cases = [case for case in cases if "ceiling" in case and _rungs(op_name, [case])]
    if not cases:
        others = words.listed(dict.fromkeys(r.op for r in recording.results if r.kind in kinds)) or "no op"
        raise ValueError(f"The recording has no {' or '.join(kinds)} case of {op_name!r}; it has them for {others}.")
    return cases


def _one_case(recording: Recording, op_name: str, wanted: str | Sequence[int] | None) -> Times:
    cases = _cases(recording, op_name, "standard", "scaling", "awkward", "sweep")
    if wanted is None:
        return max(cases, key=lambda c: ("yours" in c, c["ceiling"].kind == "standard", c["ceiling"].bytes))
    for case in cases:
        name, ne = case["ceiling"].case, case["ceiling"].ne
        if name == wanted if isinstance(wanted, str) else words.shape(ne) == words.shape(wanted):
            return case
    raise ValueError(f"{op_name} has no case {wanted!r}. Choose from {words.listed(c['ceiling'].case for c in cases)}.")


def _rungs(op_name: str, cases: list[Times]) -> list[str]:
    """The implementations that are neither a baseline nor the ceiling, in the ladder's order."""
    timed = [name for case in cases for name in case if name not in (*BASELINES, "ceiling")]
    order = [rung.name for rung in all_ops()[op_name].rungs] if op_name in all_ops() else []
    return list(dict.fromkeys([name for name in order if name in timed] + timed))


def _compared(rungs: list[str]) -> list[str]:
    """The rung at the top, and the one to compare it with if there is one."""
    *others, top = rungs
    return [top] + (["ggml"] if "ggml" in others else others[:1])


def _share(case: Times, name: str) -> float:
    return case["ceiling"].us / case[name].us


def _ne(case: Times) -> str:
    """The ne of src0, or the case's whole name if that gives the other inputs too."""
    name = case["ceiling"].case
    return _spaced(name) if "," in name else words.shape(case["ceiling"].ne)


def _size_range(op_name: str, first: str, last: str) -> str:
    """A sentence on a series, from the names of its ends. Of several inputs, it takes the first whose shape changes."""
    starts, ends = ([_spaced(part.split()[0]) for part in name.split(", ")] for name in (first, last))
    changing = next((index for index, (a, b) in enumerate(zip(starts, ends, strict=False)) if a != b), 0)
    whose = f"The ne of {list(find(op_name).inputs)[changing]}" if len(starts) > 1 else "ne"
    return f"{whose} runs from {starts[changing]} to {ends[changing]}."


def _spaced(name: str) -> str:
    return re.sub(r"(?<=\d)x(?=\d)", " × ", name)


def _gain(case: Times) -> str:
    top, *others = _compared(_rungs(case["ceiling"].op, [case]))
    gains = [f", {case[other].us / case[top].us:.2f}× {other}'s speed" for other in others]
    return f"{top} reaches {words.percent(_share(case, top))} of the ceiling{''.join(gains)}"


def _ceiling_note(op_name: str, cases: list[Times]) -> str:
    if op_name in all_ops() and all_ops()[op_name].is_reduction:
        return "The ceiling is a plain kernel that reads as many bytes."
    is_passed = any(_share(case, name) > 1.01 for case in cases for name in case)
    aside = "; an op that mostly reads can pass it" if is_passed else ""
    return f"The ceiling is a plain copy that moves as many bytes{aside}."


def _start(recording: Recording, op_name: str, finding: str, kind: str = "standard") -> Picture:
    """A picture that says what was found, and where and when."""
    picture = Picture(finding)
    date = recording.dates.get(group_of(op_name, kind), recording.date)
    picture.paragraph(f"Measured on {recording.device}" + (f", {date}." if date else "."))
    if recording.is_stale(op_name, kind):
        picture.y += 0.05
        picture.box(LEFT, picture.y, RIGHT - LEFT, 0.26, tint(RED, 0.15), edgecolor=RED, linewidth=1)
        warning = f"Out of date: {op_name} has changed since this was recorded. Measure again with ggml-edu bench."
        picture.write(LEFT + 0.1, picture.y + 0.13, warning, size=8.5, weight="bold")
        picture.y += 0.28
    return picture


def _line_chart(picture: Picture, x_label: str, y_label: str, names_width: float = 1.2) -> Axes:
    axes = picture.chart(LEFT + 0.7, picture.y + 0.15, RIGHT - LEFT - 0.7 - names_width, CHART_HEIGHT)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(axis="y")
    picture.y += CHART_HEIGHT + 0.7
    return axes


def _curve(axes: Axes, op_name: str, name: str, xs: Sequence[float], ys: Sequence[float]) -> None:
    colour, marker = look(op_name, name)
    style: dict[str, Any] = {"color": colour, "marker": marker, "ms": 5, "mec": PAPER, "mew": 0.5, "lw": 1.8}
    axes.plot(xs, ys, label=name, **(CEILING_STYLE if name == "ceiling" else style))


def _label_ends(axes: Axes) -> None:
    """Name each curve at its right end, moving the names apart where curves end close together."""
    axes.xaxis.set_minor_locator(NullLocator())
    axes.margins(x=0.02)
    scale: Callable[[float], float] = math.log if axes.get_yscale() == "log" else float
    bottom, top = map(scale, axes.set_ylim(bottom=None if scale is math.log else 0))
    lines: list[Any] = axes.get_legend_handles_labels()[0]
    ends = [(line.get_xydata()[-1], line) for line in lines if len(line.get_xydata())]
    ends.sort(key=lambda end: -end[0][1])
    gap, above = 0.055, 2.0
    for position, (end, line) in enumerate(ends):
        above = max(min((scale(end[1]) - bottom) / (top - bottom), above - gap), gap * (len(ends) - position - 1))
        pointer = {"arrowstyle": "-", "color": line.get_color(), "linewidth": 0.6, "relpos": (0, 0.5), "shrinkB": 4}
        style = {"color": line.get_color(), "weight": "bold", "va": "center", "arrowprops": pointer}
        axes.annotate(line.get_label(), end, (1.025, above), textcoords="axes fraction", **style)
