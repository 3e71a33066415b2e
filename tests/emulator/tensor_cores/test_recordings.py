"""The emulator against what an H100 gave for corpus.py."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
RECORDINGS = HERE.parents[1] / "data" / "corpus"


def recording(name, corpus, *groups):
    recorded = json.loads((RECORDINGS / name).read_text(encoding="utf-8"))
    assert (recorded["version"], recorded["sources_sha256"]) == (corpus.FORMAT_VERSION, corpus.fingerprint(*groups))
    assert "H100" in recorded["card"] or "H200" in recorded["card"]  # They have the same chip.
    return recorded


def test_outputs_equal_the_h100s_bit_for_bit(corpus, launch):
    groups, wrong = corpus.groups().values(), []
    outputs = recording("tensor_cores.json", corpus, *groups)["outputs"]
    for source, cases in groups:
        for case in cases:
            got, wanted = launch(source, case)[0].view(np.uint32), corpus.decode(outputs[case.label]).view(np.uint32)
            if len(places := np.flatnonzero(got != wanted)):
                first = f"word {places[0]} is {got[places[0]]:#010x}, not {wanted[places[0]]:#010x}"
                wrong.append(f"{case.label}: {len(places)} words differ; {first}")
    assert not wrong, "\n".join(wrong)


def test_ldmatrix_counts_as_in_nsight_compute(corpus, launch):
    cases, names = corpus.bank_cases(), ("shared_load_wavefronts", "bank_conflicts")
    counts = recording("ldmatrix_banks.json", corpus, (corpus.PTX_SOURCE, cases))["counts"]
    counters = {case.label: launch(corpus.PTX_SOURCE, case)[1].counters for case in cases}
    got, wanted = ({label: [table[label][name] for name in names] for label in counts} for table in (counters, counts))
    assert got == wanted


def test_the_recorder_runs_on_the_emulator_but_saves_nothing_there(tmp_path):
    command = [sys.executable, "-m", "ggml_edu", "run", HERE / "record.py", "outputs", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True)
    assert "All went well, but nothing was saved" in run.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.nvcc
def test_nvcc_assembles_the_corpus_for_an_h100(corpus, tmp_path):
    (tmp_path / "corpus.cu").write_text(corpus.PTX_SOURCE + corpus.wmma_source(), encoding="utf-8")
    run = subprocess.run(["nvcc", "-cubin", "-arch=sm_90", "corpus.cu"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
