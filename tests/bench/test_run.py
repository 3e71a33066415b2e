"""A benchmark run, on a pretended GPU: the emulator runs and checks the kernels, and every time is made up."""

import dataclasses
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from ggml_edu import cuda, ops
from ggml_edu.bench import capacity, implementations, lesson, limits, recording, run, timing, workload
from ggml_edu.bench.implementations import Implementation
from ggml_edu.bench.paper import paper_plan
from ggml_edu.bench.recording import Recording, Result
from ggml_edu.bench.timing import Timing
from ggml_edu.bench.workload import BenchmarkCase, cases_of
from ggml_edu.emulator.hardware import ATTRIBUTES
from ggml_edu.ops import mul_mat
from ggml_edu.ops.core.launch import Device
from ggml_edu.ops.core.op import Cases
from ggml_edu.tensor.element_types import F16

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
MEAN = ops.find("mean")
SMALL, LARGE = BenchmarkCase(MEAN, "sweep", (8, 2)), BenchmarkCase(MEAN, "sweep", (8, 2000))

pytestmark = pytest.mark.skipif(cuda.backend().is_gpu, reason="it pretends that the emulator is a GPU")


@pytest.fixture(autouse=True)
def pretend(monkeypatch):
    for module in (run, timing):
        monkeypatch.setattr(module, "require_gpu", cuda.backend)
    monkeypatch.setattr(run, "time_calls", lambda *_: Timing(2.0, 0.0))
    monkeypatch.setattr(limits, "ceiling", lambda *_: Timing(1.0, 0.0))
    monkeypatch.setattr(run, "REST_SECONDS", 0)
    monkeypatch.setattr(limits, "measure_limits", lambda device: {})
    monkeypatch.setattr(run, "has_torch", lambda: False)
    monkeypatch.setattr(implementations, "CUB_OPS", ())
    monkeypatch.setattr(workload, "MOST_SETS", 1)


@pytest.fixture
def with_cases(monkeypatch):
    """Gives an op these cases in place of its own."""

    def with_cases(name, **cases):
        op = dataclasses.replace(ops.find(name), cases=Cases(**cases))
        monkeypatch.setitem(ops.all_ops(), name, op)
        for module in (run, recording):
            monkeypatch.setattr(module, "fingerprint", lambda group: "new")
        return op

    return with_cases


def timed(measured):
    return [(result.case, result.contender) for result in measured.results if result.contender != "ceiling"]


def test_a_compute_bound_case_is_timed_on_its_own_ladder():
    measured = run.measure([BenchmarkCase(mul_mat.OP, "compute_scaling", mul_mat.linear(8, 2, 9))])
    assert [name for _, name in timed(measured)] == ["naive", "warp", "shared", "registers", "tuned"]
    assert {result.flops for result in measured.results} == {2 * 8 * 2 * 9}
    assert list(measured.fingerprints) == ["mul_mat compute"] and not measured.omitted


def test_kernels_are_compiled_ahead_for_the_shared_memory_of_this_gpu(monkeypatch):
    """An H100's tile for this case takes 96 KB, and the driver of a T4 refuses to allow a kernel so much."""
    monkeypatch.setitem(ATTRIBUTES, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN", 64 * 1024)
    case, backend = BenchmarkCase(mul_mat.OP, "compute", mul_mat.linear(64, 4096, 64, F16, F16)), cuda.backend()
    tuned = mul_mat.OP.rung("tuned")
    assert paper_plan(case, tuned)[-1].shared > 64 * 1024 >= paper_plan(case, tuned, backend)[-1].shared
    monkeypatch.setattr(run, "paper_steps", lambda case, *on: paper_plan(case, tuned, *on))
    run._precompile(Device(backend), [case], [])


@pytest.mark.parametrize("where", ["GPU", "host"])
def test_a_case_that_does_not_fit_is_left_out(monkeypatch, where):
    if where == "GPU":
        monkeypatch.setattr(cuda.driver, "mem_get_info", lambda: (10_000, 10_000))
    else:
        monkeypatch.setattr(run.psutil, "virtual_memory", lambda: SimpleNamespace(available=10_000))
    measured = run.measure([LARGE, SMALL])
    assert timed(measured) == [("8x2", "tuned")]
    (reason,) = measured.omitted
    assert reason.startswith("mean 8x2000, all: too little memory") and f"on the {where}" in reason


def test_an_allocation_that_fails_loses_only_its_case(monkeypatch):
    def allocate(nbytes, allocate=cuda.driver.mem_alloc):
        if nbytes > 10_000:
            raise cuda.driver.MemoryError("cuMemAlloc failed: out of memory")
        return allocate(nbytes)

    monkeypatch.setattr(cuda.driver, "mem_alloc", allocate)
    measured = run.measure([LARGE, SMALL])
    assert timed(measured) == [("8x2", "tuned")] and "cuMemAlloc failed" in measured.omitted[0]


@pytest.mark.parametrize(("fitting", "said"), [(3, ""), (2, "2 of the 3 sizes fit"), (1, "the course's recording")])
def test_a_lesson_times_what_fits_or_falls_back_to_the_recording(monkeypatch, capsys, with_cases, fitting, said):
    with_cases("mean", scaling=[(8, 2)] * 3)
    mine = Recording("mine", [Result("mean", (8,), str(n), "scaling", 8, "tuned", 1) for n in range(fitting)])
    monkeypatch.setattr(lesson.cuda, "backend", lambda: dataclasses.replace(cuda.EMULATOR, is_gpu=True))
    monkeypatch.setattr(run, "measure", lambda cases: mine)
    assert lesson.timings("mean") == (mine if fitting > 1 else recording.load())
    printed = capsys.readouterr().out
    assert said in printed and bool(printed) == bool(said)


def test_a_gpu_with_a_display_is_spared_long_kernels(monkeypatch):
    def slow_rungs(case, flops=0):
        (_, *inputs), _ = capacity.paper_tensors(case)
        problem = SimpleNamespace(case=case, inputs=inputs, flops=flops)
        return [rung.name for rung in case.op.rungs_for(*inputs) if capacity.may_take_seconds(problem, rung)]

    assert "naive" in slow_rungs(BenchmarkCase(MEAN, "standard", (67108864, 1)))
    assert slow_rungs(BenchmarkCase(MEAN, "standard", (4096, 16384))) == []
    largest = cases_of(mul_mat.OP, ["compute_scaling"])[-1]
    assert slow_rungs(largest, 2**35)[0] == "naive" and "tuned" not in slow_rungs(largest, 2**35)

    monkeypatch.setattr(Device, "has_watchdog", True)
    monkeypatch.setattr(capacity, "MOST_PER_THREAD", 0)
    measured = run.measure([dataclasses.replace(SMALL, kind="awkward")])
    assert timed(measured) == [("8x2", "tuned")] and "a GPU with a display" in measured.omitted[0]


class NoTriton(Exception):
    pass


def test_a_baseline_that_fails_anywhere_loses_only_itself(monkeypatch):
    def fail(*_):
        raise NoTriton("no Triton\nand a long story")

    def forms(workload):
        yield Implementation("torch_compile", [fail])
        yield dataclasses.replace(implementations.rung(workload, "tuned"), name="torch_eager")
        fail()

    monkeypatch.setattr(implementations, "cub", fail)
    monkeypatch.setattr(run, "torch_implementations", forms)
    monkeypatch.setattr(run, "has_torch", fail)
    measured = run.measure([dataclasses.replace(SMALL, kind="awkward")])
    assert [name for _, name in timed(measured)] == ["ggml", "tuned", "torch_eager"]
    assert measured.omitted == [f"mean 8x2, {name}: failed (no Triton)" for name in ("cub", "torch_compile", "torch")]


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_a_run_that_is_stopped_hands_over_what_it_has_timed(error):
    def stop(case):
        raise error

    saved = []
    with pytest.raises(error):
        run.measure([SMALL, LARGE], on_case=stop, on_stop=saved.append)
    assert timed(saved[0]) == [("8x2", "tuned")] and "was stopped" in saved[0].omitted[-1]


def test_one_group_is_recorded_again_and_the_rest_stays(tmp_path, with_cases):
    with_cases("mul_mat", standard=[(8, 2)], compute=[mul_mat.linear(8, 2, 9, F16, F16)])
    kept = Result("mul_mat", (8, 2, 1, 1), "8x2", "standard", 8, "tuned", 5)
    outdated = dataclasses.replace(kept, kind="compute", case="old")
    omitted = ["mul_mat 8x2, ggml: kept", "mul_mat old, ggml: outdated"]
    old = Recording(
        cuda.backend().name, [kept, outdated], "2001-02-03", fingerprints={"mul_mat": "old"}, omitted=omitted
    )
    file = tmp_path / "mine.json"
    old.save(file)
    record = runpy.run_path(str(BENCHMARKS / "record_gpu.py"))["record"]
    record.__globals__.update(BURST=1, BURSTS=1)

    record(file, ["mul_mat compute"])
    new = recording.load(file)
    assert timed(new) == [("8x2", "tuned"), ("8x2, 8x9 f16 f16", "tuned")] and new.results[0] == kept
    assert (new.date, list(new.dates), new.omitted) == ("2001-02-03", ["mul_mat compute"], omitted[:1])
    assert new.fingerprints == {"mul_mat": "old", "mul_mat compute": "new"}

    stale = record.__globals__["chosen_cases"](new, [], stale=True)
    assert [case.kind for case in stale if case.op.name == "mul_mat"] == ["standard"]
    with pytest.raises(SystemExit, match="no group called 'mul mat'"):
        record(file, ["mul mat"])
    dataclasses.replace(old, device="another").save(file)
    with pytest.raises(SystemExit, match="is of another"):
        record(file, stale=True)


def test_the_tuning_sweep_checks_and_ranks_its_tiles_even_if_pytorch_fails(monkeypatch, tmp_path):
    def fail(_):
        raise RuntimeError("no kernel")

    monkeypatch.setattr(run, "torch_implementations", fail)
    tune = runpy.run_path(str(BENCHMARKS / "tune_mul_mat.py"))["tune"]
    tables = tune([BenchmarkCase(mul_mat.OP, "compute", mul_mat.linear(8, 2, 9, F16, F16))], tmp_path / "times.json")
    assert "16x32, warps of 16x16, 8 stages, 2 resident (the rule's choice)" in tables and "16x64" in tables
    assert recording.load(tmp_path / "times.json").omitted == ["mul_mat 8x2, 8x9 f16 f16, torch: failed (no kernel)"]
