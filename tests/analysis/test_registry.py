"""What an analysis gets from being declared."""

import inspect
import json
import sys
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca import analysis
from gpupca.analysis import methods
from gpupca.cli.app import run
from gpupca.options.fit import FitOptions
from gpupca.report import make_report
from tests.analysis.support import frame, standardised, table

NEW_ANALYSIS = '''"""Measure how far each row is from the centre.

gpupca farness rows.csv --power 2
"""
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from gpupca.analysis.opening import open_dataset
from gpupca.analysis.registry import Option, analysis
from gpupca.analysis.result import Result
from gpupca.errors import OptionError
from gpupca.outputs import LongTable
from gpupca.storage.spool import Spool


@dataclass(frozen=True)
class Farness(Result):
    rows: Spool

    def _tables(self):
        return {"Far rows": LongTable(["id", "distance"], self.rows.__iter__)}


@analysis(rows_of="data")
def farness(data, *, power: Annotated[int, Option("Of the distance.")] = 1, **options):
    if power < 1:
        raise OptionError(f"power={power} is not allowed.")
    dataset = open_dataset(data, None, options)
    model, rows = dataset.fit(), dataset.spool()
    for block in dataset.scores("scores", model.recipe, model.transformer.matrix()):
        distances = np.linalg.norm(block.values, axis=1) ** power
        rows.append(block.ids_or_positions(len(distances)), distances)
    return Farness(rows, notes=dataset.notes, input_paths=dataset.input_paths)
'''


def test_a_new_analysis_is_one_file(tmp_path, monkeypatch, capsys):
    (tmp_path / "farness.py").write_text(NEW_ANALYSIS)
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(tmp_path)
    frame(table()).to_csv("rows.csv", index=False)
    expected = np.square(standardised(table())).sum(axis=1)

    def printed(line, status=0):
        assert run(line.split()) == status
        return capsys.readouterr()[status]

    assert "Measure how far each row is" in printed("--help")
    assert "Of the distance." in printed("farness --help")
    assert "150 more rows are not shown" in printed("farness rows.csv")
    assert "--power 0 is not allowed" in printed("farness rows.csv --power 0", 1)
    result = json.loads(printed("farness rows.csv --power 2 --json -o out.xlsx"))
    assert_allclose([row["distance"] for row in result["far_rows"]], expected)
    assert_allclose(pd.read_excel("out.xlsx", "Far rows", engine="openpyxl").distance, expected)
    assert analysis.farness("rows.csv", power=2).to_dict() == result


@pytest.mark.parametrize(
    "function",
    [
        *(
            getattr(analysis, name)
            for name in analysis.__all__
            if name.islower() and "_" not in name
        ),
        gpupca.fit,
        gpupca.plan,
        make_report,
    ],
    ids=lambda function: function.__name__,
)
def test_a_signature_lists_every_option_and_a_misspelt_one_is_named(function):
    parameters = inspect.signature(function).parameters
    assert {"scale", "missing", "memory"} <= parameters.keys()
    assert all(each.kind is not each.VAR_KEYWORD for each in parameters.values())
    with pytest.raises(
        TypeError, match=rf"{function.__name__}\(\) .*'mising'. Did you mean 'missing'"
    ):
        function(table(), mising="drop")


def test_the_typed_keywords_are_those_of_a_fit():
    names = {field.name for field in fields(gpupca.Options)}
    assert set(FitOptions.__annotations__) == names - {"n_components"}
