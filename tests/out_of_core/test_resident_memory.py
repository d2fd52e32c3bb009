"""Smaller forms of the cases in benchmarks/memory.py, each in a process of its own."""

from functools import partial

import pytest

from benchmarks import memory
from benchmarks.memory import Case, fit

SPARSE = 2_000_000, 300, 15_000
GENOTYPES = partial(memory.column_chunks, 1000, 150_000, 2000)
CASES = [
    Case("column chunks", 120, GENOTYPES, partial(fit, solver="gram")),
    Case("csr", 60, partial(memory.sparse_file, "csr", SPARSE), fit),
    Case("coo", 120, partial(memory.sparse_file, "coo", SPARSE), fit),
    Case("two files", 60, partial(memory.sparse_file, "parts", SPARSE), fit),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_fit_keeps_to_its_budget(case, tmp_path):
    peak, _, outcome = memory.measure(case, tmp_path)
    assert outcome == "done"
    assert peak < case.budget


@pytest.mark.parametrize("line_bytes", [20_000_000, 100_000_000])
def test_a_huge_line_is_refused_within_the_budget(line_bytes, tmp_path):
    case = Case("", 100, partial(memory.long_line, line_bytes, 0), fit)
    peak, _, outcome = memory.measure(case, tmp_path)
    assert outcome == "InputError"
    assert peak < case.budget
