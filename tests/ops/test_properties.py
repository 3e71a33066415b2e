"""Every rung of every op, on seeded random shapes, strides and offsets."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ggml_edu as ge
from ggml_edu import ops
from ggml_edu.ops.core import examples, launch, tiles

OPS = list(ops.all_ops())
RUNGS = [(op.name, rung.name) for op in ops.all_ops().values() for rung in op.rungs]

row_lengths = st.integers(1, 40) | st.sampled_from([4, 64, 127, 128, 129, 260, 1024, 1025])
shapes = st.tuples(row_lengths, st.integers(1, 9), st.integers(1, 5), st.integers(1, 2))


@st.composite
def strided(draw, array):
    """`array`'s values in poisoned storage, with drawn gaps, order of dimensions and offset."""
    ne = array.shape[::-1]
    order = draw(st.just(range(len(ne))) | st.permutations(range(len(ne))))
    nb, stride = [0] * len(ne), array.itemsize
    for dimension in order:
        nb[dimension] = stride
        stride = stride * ne[dimension] + draw(st.sampled_from([0, 0, 4, 16, 20]))
    offset = draw(st.sampled_from([0, 0, 4, 8, 16]))
    storage = examples.poison((offset + stride) // array.itemsize, array.dtype)
    np.ndarray(array.shape, array.dtype, storage, offset, nb[::-1])[...] = array
    return ge.Tensor.from_buffer(storage, ne, nb, offset)


@pytest.mark.parametrize(("name", "rung"), RUNGS)
def test_any_shape_strides_and_offset(check, name, rung):
    """Nearly every example needs a compile of its own, so the lower rungs get fewer."""
    op = ops.find(name)

    @settings(max_examples=10 if rung == "tuned" else 5)
    @given(ne=shapes, padding=st.sampled_from([0, 3, 4]), data=st.data())
    def is_right(ne, padding, data):
        arrays, params = examples.random_arrays(op, ne[: op.dimensions])
        check(name, [data.draw(strided(array)) for array in arrays], params, rung, padding)

    is_right()


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("view", examples.VIEWS)
@pytest.mark.parametrize("ne0", [33, 260])
def test_tuned_on_every_kind_of_view(check, name, view, ne0):
    check(name, *examples.random_inputs(ops.find(name), (ne0, 6, 5), view))


@pytest.mark.parametrize("name", ["add_id", "multi_add", "mul_multi_add", "add_id_mul_multi_add", "get_rows"])
@pytest.mark.parametrize("ne0", [7, 257, 260])
def test_tuned_with_several_items_for_each_thread(check, monkeypatch, name, ne0):
    monkeypatch.setattr(tiles, "SMALL_RESULT", 0)
    check(name, *examples.random_inputs(ops.find(name), (ne0, 1 + ne0 % 2, 91)))


def other_types(op):
    """cont, which keeps any type, is tested with the types themselves."""
    if op.name == "cont":
        return {}
    return dict.fromkeys(kind for types in op.inputs.values() for kind in types[1:])


@pytest.mark.parametrize(
    ("name", "kind"), [(op.name, kind) for op in ops.all_ops().values() for kind in other_types(op)], ids=str
)
def test_every_other_element_type(check, name, kind):
    op = ops.find(name)
    types = [kind if kind in allowed else allowed[0] for allowed in op.inputs.values()]
    example = op.example_for((64, 6, 5))
    example = dataclasses.replace(example, types=types[: len(example.inputs)])
    for rung, view in (("ggml", "padded"), ("tuned", "permuted"), ("tuned", "misaligned")):
        check(name, *examples.random_inputs(op, example, view), rung)


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("ne", [(7, 3, 5), (2052, 2, 3)])
def test_tuned_with_64_bit_indices(check, monkeypatch, name, ne):
    monkeypatch.setattr(tiles, "NARROW_ELEMENTS", 0)
    check(name, *examples.random_inputs(ops.find(name), ne))


@pytest.mark.parametrize("view", ["contiguous", "misaligned"])
@pytest.mark.parametrize("ne", [(1, 3000), (3, 1200), (16, 1100), (132, 1100), (700, 3), (5000, 3), (70_000, 2)])
def test_mean_with_every_size_of_team(check, ne, view):
    inputs, _ = examples.random_inputs(ops.find("mean"), ne, view)
    np.testing.assert_array_equal(check("mean", inputs), check("mean", inputs))  # and the same bits each time


@pytest.mark.parametrize("ne00", [1, 3, 8, 13])
def test_mean_with_several_rows_for_each_team(check, monkeypatch, ne00):
    monkeypatch.setattr(launch.Device, "resident_threads", 64)
    check("mean", *examples.random_inputs(ops.find("mean"), (ne00, 301, 3), "permuted"))


def test_count_equal_leaves_its_tally_ready_for_the_next_call(check):
    for seed in range(3):
        check("count_equal", *examples.random_inputs(ops.find("count_equal"), (20_001,), seed=seed))


@pytest.mark.parametrize("bits", [32, 64])
@settings(max_examples=300)
@given(data=st.data())
def test_the_reciprocal_divides_exactly(bits, data):
    top = 2 ** (bits - 1) - 1
    ne, i = data.draw(st.integers(1, top)), data.draw(st.integers(0, top))
    multiplier, shift = tiles.reciprocal(ne, bits)
    assert multiplier < 2**bits
    for number in (i, top, top // ne * ne, top // ne * ne - 1):
        assert (2 * number * multiplier) >> bits >> shift == number // ne
