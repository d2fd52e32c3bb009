"""Host data on its way to the GPU."""

import numpy as np
import pytest

from gpupca.sources import Block
from tests.support.stand_in.card import Event, RaceError, Stream


@pytest.fixture
def small_buffers(monkeypatch):
    """Call it once the right CuPy is in place."""

    def shrink(size):
        from gpupca.backends.cuda import transfer

        monkeypatch.setattr(transfer, "STAGING_BYTES", size)
        monkeypatch.setattr(transfer, "_BYTES_PER_THREAD", size // 4)

    return shrink


def blocks_of(data, length):
    return (Block(data[start : start + length], start) for start in range(0, len(data), length))


def sum_by_blocks(backend, data, length=100):
    total = backend.xp.zeros(data.shape[1])
    for block in backend.stream(blocks_of(data, length)):
        total += backend.column_sums(block.values)
    return total.get()


DATA = np.random.default_rng(0).integers(0, 200, (1030, 12)).astype(np.float32)


@pytest.mark.parametrize(
    "data",
    [DATA, np.asfortranarray(DATA), DATA[::-2, ::3], DATA.astype(">f8"), DATA.astype("u1")],
    ids=["rows", "columns", "strided", "big-endian", "bytes"],
)
@pytest.mark.parametrize("staging", [16, 1024, 1 << 20])
def test_blocks_arrive_whole_and_in_order(backend, small_buffers, data, staging):
    small_buffers(staging)
    arrived = [(b.start, b.values.get()) for b in backend.stream(blocks_of(data, 300))]
    assert [start for start, _ in arrived] == list(range(0, len(data), 300))
    np.testing.assert_array_equal(np.concatenate([values for _, values in arrived]), data)


def test_many_blocks_with_no_wait_by_the_reader(backend):
    data = np.random.default_rng(0).integers(0, 200, (200_000, 16), np.uint8)
    np.testing.assert_array_equal(sum_by_blocks(backend, data, 9000), data.sum(axis=0))


def test_pinned_data(backend):
    import cupyx

    pinned = cupyx.empty_pinned(DATA.shape, DATA.dtype)
    pinned[:] = DATA
    np.testing.assert_array_equal(sum_by_blocks(backend, pinned), DATA.sum(axis=0))


def test_pinned_data_is_not_staged(card, simulated_backend):
    import cupyx

    pinned = cupyx.empty_pinned(DATA.shape, DATA.dtype)
    pinned[:] = DATA
    card.largest_pinned = 0
    sum_by_blocks(simulated_backend, pinned)
    # Only a block's checksums, of 4 bytes a row.
    assert card.largest_pinned == 4 * 100


def test_narrow_dtypes_cross_the_bus_as_they_are(card, simulated_backend):
    sum_by_blocks(simulated_backend, DATA.astype(np.uint8))
    assert card.uploaded == DATA.size + 4 * len(DATA)


def test_the_next_copy_starts_before_the_work_on_this_block(card, simulated_backend):
    sum_by_blocks(simulated_backend, DATA[:300])
    work = "column_moments"
    assert card.log == ["copy", "copy", work, "copy", work, work]


def test_a_large_upload_pins_only_the_staging_buffers(card, simulated_backend, small_buffers):
    small_buffers(1 << 20)
    data = np.arange(1 << 21, dtype=np.float32)
    np.testing.assert_array_equal(simulated_backend.upload(data).get(), data)
    assert card.largest_pinned == 1 << 20


def test_a_reader_may_stop_early(card, simulated_backend):
    blocks = simulated_backend.stream(blocks_of(DATA, 100))
    next(blocks)
    blocks.close()
    card.check_finished()
    assert card.used == 0


@pytest.mark.parametrize(
    ("wait", "race"),
    [
        ("compute for the copy", "read before"),
        ("copy for the compute", "overwritten"),
        ("host for the copy", "refilled"),
    ],
)
def test_each_wait_is_needed(card, simulated_backend, monkeypatch, wait, race):
    """Take one wait out, and the stand-in must notice."""
    wait_event = Stream.wait_event

    def forgetful(stream, event):
        if (stream is card.null_stream) != wait.startswith("compute"):
            wait_event(stream, event)

    if wait.startswith("host"):
        monkeypatch.setattr(Event, "synchronize", lambda event: None)
    else:
        monkeypatch.setattr(Stream, "wait_event", forgetful)
    with pytest.raises(RaceError, match=race):
        sum_by_blocks(simulated_backend, DATA)
