"""What only a real GPU can show."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ggml_edu as ge
from ggml_edu import cuda, ops
from ggml_edu.cuda import graph
from ggml_edu.ops import alibi
from ggml_edu.ops.core import accuracy, examples

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    yield torch
    torch.cuda.empty_cache()


@pytest.fixture
def roomy_torch(torch):
    if torch.cuda.mem_get_info()[0] < 50e9:
        pytest.skip("needs 50 GB of GPU memory")
    return torch


@pytest.mark.parametrize("name", ops.all_ops())
def test_pytorch_tensors_go_in_and_come_out_without_a_copy(torch, monkeypatch, name):
    op = ops.find(name)
    arrays, params = examples.random_arrays(op, (130, 4, 6))
    inputs = [torch.as_tensor(array, device="cuda") for array in arrays]
    inputs = [x.repeat_interleave(2, dim=0)[::2] if x.ndim > 1 else x for x in inputs]  # gaps, but none within a row
    result = getattr(ge, name)(*inputs, **params)
    out = torch.as_tensor(result, device="cuda")
    assert out.data_ptr() == result.data

    out.fill_(-1)
    monkeypatch.delattr(cuda.driver, "mem_alloc")
    assert getattr(ge, name)(*inputs, **params, out=out).data == out.data_ptr()
    assert accuracy.expected(op, arrays, **params).worst_error(out.cpu().numpy()) <= 1


@pytest.mark.parametrize("n_embd", [2**16, 2**16 + 1])
def test_more_than_2_to_the_31_elements(roomy_torch, n_embd):
    torch, n_tokens = roomy_torch, 2**14 + 3
    x = torch.rand(n_tokens, 2, n_embd, device="cuda")
    bias, weights = torch.rand(8, n_embd, device="cuda"), torch.rand(n_tokens, 2, 1, device="cuda")
    ids = torch.randint(8, (n_tokens, 2), device="cuda", dtype=torch.int32)
    slopes = torch.as_tensor(alibi.slopes(n_tokens, 8), device="cuda")[:, None, None]
    columns = torch.arange(n_embd, device="cuda")
    assert x.numel() > 2**31

    def agree(result, reference):
        result = torch.as_tensor(result, device="cuda")
        for start in range(0, n_tokens, 1024):
            part = slice(start, start + 1024)
            assert torch.allclose(result[part].double(), reference(x[part].double(), part), rtol=1e-5, atol=0)

    agree(ge.alibi(x, n_tokens, 8), lambda x, part: x + columns * slopes[part])
    agree(ge.add_id(x, bias, ids), lambda x, part: x + bias[ids[part]])
    agree(ge.multi_add(x), lambda x, part: x.sum(1))
    agree(ge.mul_multi_add(x, weights), lambda x, part: (x * weights[part]).sum(1))
    agree(
        ge.add_id_mul_multi_add(x, bias, ids, weights), lambda x, part: ((x + bias[ids[part]]) * weights[part]).sum(1)
    )
    agree(ge.mean(x), lambda x, part: x.mean(-1, keepdim=True))
    agree(ge.cont(x.mT), lambda x, part: x.mT)
    agree(ge.rms_norm(x, 0), lambda x, part: x / x.square().mean(-1, keepdim=True).sqrt())
    agree(ge.soft_max(x), lambda x, part: x.softmax(-1))
    agree(ge.swiglu(x, x), lambda x, part: x * x * x.sigmoid())
    agree(ge.argmax(x), lambda x, part: x.argmax(-1).double())
    agree(ge.rope(x, torch.zeros_like(ids[:, 0]), n_dims=128), lambda x, part: x)
    second_rows = torch.arange(1, 2 * n_tokens, 2, device="cuda", dtype=torch.int32)
    agree(ge.get_rows(x.flatten(0, 1), second_rows), lambda x, part: x[:, 1])


@pytest.mark.parametrize("n", [2**32 + 4, 2**32 + 5])
def test_one_row_of_more_than_2_to_the_32_elements(roomy_torch, n):
    torch = roomy_torch
    row = torch.full((n,), 0.1, device="cuda")
    row[-1] = n
    assert float(ge.mean(row)) == pytest.approx(1.1, rel=1e-6)
    assert float(ge.mean(row[:-4])) == pytest.approx(0.1, rel=1e-6)
    rows_of_one = torch.as_tensor(ge.mean(row[:, None]), device="cuda")
    assert torch.equal(rows_of_one[:, 0], row)

    rows_of_one[-2] = 5
    assert int(ge.count_equal(row.view(torch.int32), rows_of_one[:, 0].view(torch.int32))) == n - 1
    with pytest.raises(ValueError, match="fewer than 1,073,741,824 elements"):
        ge.count_equal(row.view(torch.int32), row.view(torch.int32), rung="ggml")
    ge.alibi(row, 1, 8, out=row)
    assert row[-2].item() == pytest.approx((n - 2) / 256, rel=1e-6)


def test_ggml_calls_cub_for_one_long_row(check):
    check("mean", *examples.random_inputs(ops.find("mean"), (1_000_003,), "misaligned"), rung="ggml")


@pytest.mark.parametrize("name", ["mean", "count_equal", "argmax"])
def test_two_streams_at_once_give_the_same_bits_every_time(name):
    function, jobs = getattr(ge, name), []
    for seed in range(2):
        inputs = [t.to_device() for t in examples.random_inputs(ops.find(name), (300_000, 2), seed=seed)[0]]
        outs = [function(*inputs) for _ in range(100)]
        jobs.append((inputs, outs, outs[0].numpy(), cuda.driver.Stream()))
        for out in outs:
            cuda.driver.memset_d8(int(out.data), 0xFF, out.size * out.dtype.itemsize)

    def captured(inputs, outs, _, stream):
        function(*inputs, stream=stream)
        return graph.capture([lambda out=out: function(*inputs, out=out, stream=stream) for out in outs], stream)

    with captured(*jobs[0]) as first, captured(*jobs[1]) as second:
        for _ in range(5):
            first()
            second()
    for _, outs, alone, _ in jobs:
        assert all(out.numpy().tobytes() == alone.tobytes() for out in outs)


def test_a_call_from_another_thread():
    out = ge.mean([0, 0])
    src0 = ge.Tensor.from_numpy(np.float32([1, 2])).to_device()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: float(ge.mean(src0, out=out))).result() == 1.5


def test_after_an_illegal_address_the_next_call_says_to_restart():
    script = """
import numpy as np, ggml_edu as ge
from ggml_edu.cuda import SourceModule
SourceModule("__global__ void stray(int* p) { *p = 1; }").get_function("stray")(np.uintp(8), block=(1, 1, 1))
try:
    float(ge.mean([1, 2]))
except RuntimeError as error:
    print(error, flush=True)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Restart the Jupyter kernel" in run.stdout


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_is_clean_on_every_rung(sanitize, tool):
    assert "every rung ran" in sanitize(tool, Path(__file__).with_name("every_rung.py"))
