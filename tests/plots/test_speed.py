import itertools

import pytest
from matplotlib.colors import to_hex

from ggml_edu import plots
from ggml_edu.bench.fingerprint import fingerprint
from ggml_edu.bench.recording import Recording, Result, load
from ggml_edu.bench.workload import cases_of
from ggml_edu.ops import all_ops, find
from ggml_edu.plots.palette import look

SLOWDOWNS = {"ceiling": 1, "tuned": 1.25, "torch_eager": 2, "ggml": 2.5, "naive": 10}  # made up


def case(kind, ne, slowdowns=SLOWDOWNS):
    """A case whose ceiling is 1,000 GB/s."""
    nbytes, name = 4 * ne[0] * ne[1], f"{ne[0]}x{ne[1]}"
    return [Result("mean", (*ne, 1, 1), name, kind, nbytes, who, by * nbytes / 1e6) for who, by in slowdowns.items()]


@pytest.fixture
def recording():
    results = case("scaling", (1000, 1000)) + case("scaling", (1000, 10)) + case("standard", (500, 100))
    results += case("standard", (500, 1000)) + case("sweep", (64, 99)) + case("sweep", (128, 99))
    results += case("sweep", (65, 99), {**SLOWDOWNS, "tuned": 2})
    limits = {"copy_gb_per_s": 1000, "fp32_gflop_per_s": 20_000}
    return Recording("Toy card", results, "2001-02-03", fingerprints={"mean": fingerprint("mean")}, limits=limits)


def roofline(recording, op_name):
    return plots.roofline(recording, op_name, lambda ne: ne[0] * ne[1])


def curves(figure):
    return {line.get_label(): line.get_xydata().tolist() for line in figure.axes[0].get_legend_handles_labels()[0]}


def test_throughput_draws_each_rung_under_the_ceiling(drawn, recording):
    figure = plots.throughput(recording, "mean")
    assert drawn(figure).title == "mean at 4 MB: tuned reaches 80% of the ceiling, 2.00× ggml's speed"
    speeds = {"ceiling": 1000, "naive": 100, "ggml": 400, "tuned": 800}
    assert curves(figure) == {
        name: [[4e4, pytest.approx(speed)], [4e6, pytest.approx(speed)]] for name, speed in speeds.items()
    }
    assert "GB/s" in figure.axes[0].get_ylabel()


def test_the_ladder_climbs_in_order_with_the_peers_last(drawn, recording):
    figure = plots.ladder(recording, "mean")
    names, bars = ["naive", "ggml", "tuned", "torch_eager"], figure.axes[0].containers[0]
    assert "500 × 1000" in drawn(figure).title
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == names
    assert [bar.get_width() for bar in bars] == pytest.approx([0.1, 0.4, 0.8, 0.5])
    assert [to_hex(bar.get_facecolor()) for bar in bars] == [look("mean", name)[0] for name in names]


def test_the_ladder_finds_a_case_by_name_by_ne_or_by_your_answer(drawn, recording):
    for wanted in ("500x100", (500, 100), [500, 100, 1, 1]):
        assert "500 × 100:" in drawn(plots.ladder(recording, "mean", wanted)).title
    recording.results += case("standard", (500, 100), {"yours": 5})
    assert "500 × 100: yours reaches 20% of the ceiling, 0.50× ggml's" in drawn(plots.ladder(recording, "mean")).title


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("get_rows", "ids runs from 8 to 32768."), ("flash_attn", "k runs from 128 × 64 × 8 to 128 × 16384 × 8.")],
)
def test_cases_that_share_a_src0_are_told_apart(drawn, name, sizes):
    results = [
        Result(name, (*each.ne, 1, 1, 1)[:4], each.name, each.kind, 10 ** (3 + number), who, by)
        for number, each in enumerate(cases_of(find(name), ["scaling"]))
        for who, by in SLOWDOWNS.items()
    ]
    made_up = Recording("Toy card", results)
    assert f"The ne of {sizes}" in drawn(plots.throughput(made_up, name)).prose
    assert not drawn(plots.ladder(made_up, name, results[0].ne)).overflowing()


def test_the_sweep_names_the_worst_length(drawn, recording):
    figure = plots.sweep(recording, "mean")
    assert "tuned 50% (rows of 65)" in drawn(figure).title
    assert curves(figure)["tuned"] == [[64, pytest.approx(0.8)], [128, pytest.approx(0.8)]]
    assert [[65, 0.5]] in [line.get_xydata().tolist() for line in figure.axes[0].lines]


def test_the_shipped_sweeps_have_readable_ticks_and_room_above_the_curves():
    shipped = load()
    for op in {result.op for result in shipped.select(kind="sweep")}:
        [axes] = plots.sweep(shipped, op).axes
        labels = [label.get_window_extent().padded(4) for label in axes.get_xticklabels()]
        assert not any(left.overlaps(right) for left, right in itertools.pairwise(labels))
        assert axes.get_ylim()[1] > 1.03 * axes.dataLim.y1


def test_the_roofline_places_the_rungs_under_the_measured_roofs(drawn, recording):
    figure = roofline(recording, "mean")
    assert "under the memory roof" in drawn(figure).title
    assert [20, 20_000] in figure.axes[0].lines[0].get_xydata().tolist()
    assert curves(figure)["tuned, 200"] == [[0.25, pytest.approx(200)]]
    assert "under the arithmetic roof" in drawn(plots.roofline(recording, "mean", lambda ne: 1e9)).title


@pytest.mark.parametrize("plot", [plots.throughput, plots.ladder, plots.sweep, roofline])
def test_each_plot_names_its_card_and_owns_up_to_being_stale(drawn, recording, plot):
    fresh = drawn(plot(recording, "mean"))
    assert "Measured on Toy card, 2001-02-03." in fresh.texts
    assert "Out of date" not in fresh.prose
    recording.fingerprints["mean"] = "another"
    assert "Out of date" in drawn(plot(recording, "mean")).prose


def test_the_ladder_gives_a_slow_ceiling_as_many_digits_as_the_rungs(drawn):
    slow = Recording("Toy card", case("standard", (500, 100), {"ceiling": 1000 / 3.67, "tuned": 300}))
    assert "ceiling, 3.67 GB/s" in drawn(plots.ladder(slow, "mean")).texts


def test_arithmetic_draws_only_bounds_until_its_cases_are_measured(drawn, recording):
    figure = plots.arithmetic(recording, "mul_mat")
    assert "have not been measured" in drawn(figure).title and not drawn(figure).overflowing()
    assert set(curves(figure)) == {"bound: memory", "bound: float32"}
    assert figure.axes[0].get_xticks()[0] == pytest.approx(2 * 16 * 4096 / (2 * 4096 + 6 * 16))

    times = {"ceiling": 1, "naive": 1000, "tensor_cores": 20, "tuned": 10, "torch_eager": 8}
    recording.results += [
        Result("mul_mat", (8, 8, 1, 1), f"8x8, 8x{n}", "compute_scaling", 10**6, who, us, flops=n * 10**7)
        for n in (10, 1)
        for who, us in times.items()
    ]
    figure = plots.arithmetic(recording, "mul_mat")
    assert "tuned reaches 10 TFLOP/s on the largest case, 80% of PyTorch's speed" in drawn(figure).title
    assert curves(figure)["tensor_cores"] == [[10, 0.5], [100, 5]]
    assert "Out of date" in drawn(figure).prose and not drawn(figure).overflowing()
    with pytest.raises(ValueError, match="mean has no compute-bound series"):
        plots.arithmetic(recording, "mean")


def test_no_two_rungs_of_an_op_look_alike():
    for op in all_ops().values():
        assert len({look(op.name, rung.name) for rung in op.rungs}) == len(op.rungs)


def test_what_was_not_recorded_is_refused(recording):
    with pytest.raises(ValueError, match="no scaling case of 'alibi'; it has them for mean"):
        plots.throughput(recording, "alibi")
    with pytest.raises(ValueError, match="Choose from 500x100, 500x1000"):
        plots.ladder(recording, "mean", "7x7")
    del recording.limits["fp32_gflop_per_s"]
    with pytest.raises(ValueError, match="lacks fp32_gflop_per_s"):
        roofline(recording, "mean")


def test_all_that_the_shipped_recording_holds_can_be_drawn(drawn):
    shipped, plot_of = load(), {"scaling": plots.throughput, "standard": plots.ladder, "sweep": plots.sweep}
    pairs = {(result.op, result.kind) for result in shipped.results if result.kind in plot_of}
    assert pairs
    for name, kind in pairs:
        picture = drawn(plot_of[kind](shipped, name))
        assert shipped.device in picture.prose
        assert not picture.overflowing()
