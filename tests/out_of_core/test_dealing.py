"""A source that cannot be cut still keeps every thread busy."""

import operator
import threading
from dataclasses import replace

import numpy as np
import pytest

import gpupca
from gpupca.engine.passes.scan import scan
from tests.out_of_core.streams import Faults


def dealt(source, task, **options):
    source.edges = [0, source.matrix.shape[0]]
    reader = replace(scan(source), workers=3)
    return reader.reduce("test", task, operator.add, **{"any_order": True, **options})


def starts(blocks, _):
    return [[block.start for block in blocks]]


@pytest.mark.parametrize("rows", [0, 1, 200, 1050])
def test_blocks_are_dealt_in_fixed_turns_from_one_read(stream, rows):
    source, every = stream(np.ones((rows, 2))), list(range(0, rows, 100))
    assert dealt(source, starts) == [every[0::3], every[1::3], every[2::3]]
    assert source.reads == 1
    assert dealt(source, starts, any_order=False) == [every]


def test_a_fault_in_reading_or_in_a_task_ends_every_thread(stream):
    def fussy(blocks, _):
        return [1 / (block.start - 400) for block in blocks]

    with pytest.raises(gpupca.InputError, match=r"^Row 555 is damaged\.$"):
        dealt(stream(np.ones((1000, 2)), faults=Faults((555,))), starts)
    with pytest.raises(ZeroDivisionError):
        dealt(stream(np.ones((1000, 2))), fussy)
    with pytest.raises(ZeroDivisionError):
        dealt(stream(np.ones((1000, 2))), lambda *_: 1 / 0)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gpupca")]
