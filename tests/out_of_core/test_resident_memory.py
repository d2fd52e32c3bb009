"""Smaller forms of the cases in benchmarks/memory.py, each in a process of its own."""

from functools import partial

import pytest

from benchmarks import memory
from benchmarks.memory import Case, fit

SPARSE = 2_000_000, 300, 15_000
GENOTYPES = partial(memory.column_chunks, 1000, 150_000, 2000)
REGRESS = partial(memory.analyse, "regress", target=0, folds=2)
CASES = [
    Case("column chunks", 120, GENOTYPES, partial(fit, solver="gram")),
    Case("csr", 60, partial(memory.sparse_file, "csr", SPARSE), fit),
    Case("coo", 120, partial(memory.sparse_file, "coo", SPARSE), fit),
    Case("two files", 60, partial(memory.sparse_file, "parts", SPARSE), fit),
    Case("regress", 160, partial(memory.wide_with_target, 120, 60_000), REGRESS),
    Case(
        "named rows", 150, partial(memory.named_rows, 1_500_000), partial(memory.write_rows, "rank")
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_fit_keeps_to_its_budget(case, tmp_path):
    peak, _, outcome = memory.measure(case, tmp_path)
    assert outcome == "done"
    assert peak < case.budget


@pytest.mark.parametrize(
    "work", [partial(memory.analyse, "rank"), partial(memory.analyse, "interpret"), REGRESS]
)
def test_a_file_that_declares_too_many_columns_is_refused_within_the_budget(work, tmp_path):
    peak, _, outcome = memory.measure(Case("", 200, memory.declared_wide, work), tmp_path)
    assert outcome == "MemoryBudgetError"
    assert peak < 200


@pytest.mark.parametrize("line_bytes", [20_000_000, 100_000_000])
def test_a_huge_line_is_refused_within_the_budget(line_bytes, tmp_path):
    case = Case("", 100, partial(memory.long_line, line_bytes, 0), fit)
    peak, _, outcome = memory.measure(case, tmp_path)
    assert outcome == "InputError"
    assert peak < case.budget
