"""A benchmark run: every implementation on every case, each checked before it is timed."""

import collections
import contextlib
import dataclasses
import datetime
import functools
import importlib.metadata
import importlib.util
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import psutil

from ggml_edu.bench import capacity, implementations, limits, precompile
from ggml_edu.bench.fingerprint import fingerprint, group_of
from ggml_edu.bench.implementations import Implementation
from ggml_edu.bench.paper import paper_steps
from ggml_edu.bench.recording import Recording, Result
from ggml_edu.bench.timing import Timing, require_gpu, time_calls
from ggml_edu.bench.workload import COMPUTE_KINDS, BenchmarkCase, Problem, Workload
from ggml_edu.ops.core.compiling import compile_kernels
from ggml_edu.ops.core.cub import CubCall
from ggml_edu.ops.core.launch import Device
from ggml_edu.ops.core.op import RungLimit

# The other kinds of case time the whole ladder.
ONLY_RUNGS = {"awkward": ["ggml", "tuned"], "sweep": ["tuned"], "compute": ["ggml", "tuned"]}
BASELINE_KINDS = ("standard", "awkward", *COMPUTE_KINDS)
REFERENCE_BYTES = 6 * 10**9  # of host memory, for the largest case
REST_SECONDS = 0.1  # Arithmetic lowers a GPU's clock for a while, which would slow whatever is timed next.

Implementations = Callable[[Workload], Iterable[Implementation]]


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None and importlib.import_module("torch").cuda.is_available()


def torch_implementations(workload: Workload) -> Iterator[Implementation]:
    if has_torch():
        from ggml_edu.bench import torch_baselines

        yield from torch_baselines.implementations(workload)


def baselines(workload: Workload) -> Iterator[Implementation]:
    """CUB, and PyTorch if it is installed. One that cannot even be prepared raises its error when it is called."""
    if workload.problem.case.kind not in BASELINE_KINDS:
        return
    for name, source in (("cub", implementations.cub), ("torch", torch_implementations)):
        try:
            yield from (dataclasses.replace(each, is_baseline=True) for each in source(workload))
        except Exception as error:
            yield Implementation(name, [functools.partial(_raise, error)], is_baseline=True)


def _raise(error: Exception) -> None:
    raise error


def measure(
    cases: Sequence[BenchmarkCase],
    others: Implementations = baselines,
    on_case: Callable[[BenchmarkCase], object] = lambda case: None,
    on_stop: Callable[[Recording], object] = lambda recording: None,
) -> Recording:
    """Time the rungs, `others` and the ceiling on each case that fits in memory.

    `on_case` is called as each is finished. If an error or Ctrl-C ends the run, `on_stop` gets what has been timed.
    """
    backend = require_gpu()
    device = Device(backend, backend.driver.Stream())
    _precompile(device, cases, [case for case in cases if others is baselines and case.kind in BASELINE_KINDS])
    recording = Recording(
        device=backend.name,
        date=datetime.date.today().isoformat(),
        versions=versions(device),
        fingerprints={group: fingerprint(group) for group in dict.fromkeys(group_of(c.op.name, c.kind) for c in cases)},
        limits=limits.measure_limits(device),
    )
    ceiling = functools.cache(functools.partial(limits.ceiling, device))
    try:
        for case, problem in _problems(cases):
            try:
                capacity.require_device_room(device, problem.result())
                _measure_case(Workload(problem.result(), device), others, ceiling, recording)
            except (MemoryError, backend.driver.MemoryError) as error:
                recording.omitted.append(f"{case.op.name} {case.name}, all: too little memory ({error})")
            on_case(case)
    except BaseException:
        if recording.results:
            recording.omitted.append("the remaining cases: the run was stopped")
            on_stop(recording)
        raise
    return recording


def _precompile(device: Device, cases: Sequence[BenchmarkCase], with_baselines: Sequence[BenchmarkCase]) -> None:
    """Compile on every core. A baseline that fails here will fail again when it is timed, and be listed then."""
    steps = [step for case in cases for step in paper_steps(case, device.backend)]
    with ThreadPoolExecutor(2) as pool:
        kernels = pool.submit(compile_kernels, device.backend, steps)
        if any(case.op.name in implementations.CUB_OPS for case in with_baselines):
            pool.submit(compile_kernels, device.backend, [CubCall(implementations.CUB_FILE, "", ())])
        with_forms = [case for case in with_baselines if not case.is_compute]
        with contextlib.suppress(Exception):
            if with_forms and has_torch():
                precompile.compile_torch_forms(device.backend, with_forms, _workers())
        kernels.result()


def _measure_case(
    workload: Workload, others: Implementations, ceiling: Callable[[int, bool], Timing], recording: Recording
) -> None:
    problem, device = workload.problem, workload.device
    case, nbytes = problem.case, problem.nbytes
    best: dict[str, Timing] = {}

    def omit(name: str, reason: str) -> None:
        recording.omitted.append(f"{case.op.name} {case.name}, {name}: {reason}")

    def time_if_right(implementation: Implementation) -> None:
        workload.poison_output()
        if not workload.is_right(implementation.finish(implementation.calls[0]())):
            omit(implementation.name, "outside the tolerance")
            return
        time.sleep(REST_SECONDS if case.is_compute else 0)
        timing = time_calls(implementation.calls, device.stream, implementation.capture)
        best[implementation.name] = min(timing, best.get(implementation.name, timing))

    for rung in case.op.rungs_for(*problem.inputs):
        if rung.name not in ONLY_RUNGS.get(case.kind, [rung.name]):
            continue
        try:
            if device.has_watchdog and capacity.may_take_seconds(problem, rung):
                omit(rung.name, "it might run for longer than a GPU with a display allows")
            else:
                time_if_right(implementations.rung(workload, rung.name))
        except RungLimit:
            omit(rung.name, "past the rung's limits")
    # The sweep's cases move nearly the same bytes, so those that agree to a megabyte share one timing, to scale.
    copied = round(nbytes, -6) if case.kind == "sweep" and nbytes > 10**6 else nbytes
    best["ceiling"] = Timing(*(round(us * nbytes / copied, 3) for us in ceiling(copied, case.op.is_reduction)))
    for implementation in others(workload):
        try:
            time_if_right(implementation)
        except Exception as error:  # as when torch.compile finds no Triton, or PyTorch no memory
            if not implementation.is_baseline:
                raise
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            omit(implementation.name, f"failed ({cause})")

    facts = (case.op.name, (*case.ne, 1, 1, 1)[:4], case.name, case.kind, nbytes)
    recording.results += [Result(*facts, name, *best[name], flops=problem.flops) for name in best]


def _workers() -> int:
    """How many cases the host can work on at once."""
    return max(1, min(8, (os.cpu_count() or 1) // 2, psutil.virtual_memory().available // REFERENCE_BYTES))


def _problem(case: BenchmarkCase, free_bytes: int) -> Problem:
    capacity.require_host_room(case, free_bytes)
    return Problem(case)


def _problems(cases: Sequence[BenchmarkCase]) -> Iterator[tuple[BenchmarkCase, Future[Problem]]]:
    """The float64 references take longer than the timing, so spare cores work on the next few cases."""
    workers, free_bytes = _workers(), psutil.virtual_memory().available
    with ThreadPoolExecutor(workers) as pool:
        pending: collections.deque[tuple[BenchmarkCase, Future[Problem]]] = collections.deque()
        for case in cases:
            pending.append((case, pool.submit(_problem, case, free_bytes)))
            if len(pending) > workers:
                yield pending.popleft()
        while pending:
            yield pending.popleft()


def versions(device: Device) -> dict[str, str]:
    driver = device.backend.driver
    versions = {"cuda": ".".join(map(str, driver.get_version()[:2]))}
    for package in ("pycuda", "torch"):
        if importlib.util.find_spec(package):
            versions[package] = importlib.metadata.version(package)
    return versions
