"""Using a model, and keeping it in a file."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca.support.arrays import is_on_gpu, to_host
from tests.support.devices import place
from tests.support.spectra import decaying

POINTS = [[1, 1], [1, 2], [4, 4], [5, 4]]
DATA = decaying(60, 6, offset=4)


def test_textbook_scores(solver, device):
    model = gpupca.fit(POINTS, 1, solver=solver, device=device)
    assert_allclose(model.transform(POINTS)[:, 0], [-2.4412, -1.8600, 1.7437, 2.5574], atol=5e-5)
    assert_allclose(model.singular_values, np.linalg.norm(model.transform(POINTS)))


def test_scores_stay_where_the_data_is(device):
    data = place(DATA, device)
    model = gpupca.fit(data, 3)
    scores = model.transform(data)
    assert model.diagnostics.device == device
    assert is_on_gpu(scores) == is_on_gpu(data)
    assert_allclose(to_host(scores), model.transform(DATA), atol=1e-12)


def test_a_row_scores_the_same_alone_and_from_any_thread():
    model = gpupca.fit(DATA, 3, scale=True, whiten=True)
    components = model.components.copy()
    with ThreadPoolExecutor(4) as pool:
        alone = np.vstack(list(pool.map(model.transform, DATA[:, None])))
    assert_allclose(alone, model.transform(DATA), atol=1e-12)
    assert_array_equal(model.components, components)
    with pytest.raises(ValueError, match="read-only"):
        model.components[0, 0] = 1


def test_a_memory_map_is_untouched(tmp_path):
    np.save(tmp_path / "data.npy", DATA)
    mapped = np.load(tmp_path / "data.npy", mmap_mode="r+")
    gpupca.fit(mapped, scale=True, weights=np.arange(60)).transform(mapped)
    assert_array_equal(mapped, DATA)


def test_frames_are_aligned_by_name_and_keep_their_index():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(DATA, columns=list("abcdef")).assign(note="x", count=2)
    model = gpupca.fit(frame, 2, columns=["c", "a", "b"], weights="count")
    assert (model.feature_names, model.n_samples) == (("c", "a", "b"), 120)
    shuffled = frame.sample(frac=1, random_state=0)[["b", "a", "note", "c"]]
    scores = model.transform(shuffled)
    assert list(scores.columns) == ["PC1", "PC2"]
    assert_allclose(scores.sort_index(), model.transform(DATA[:, [2, 0, 1]]), atol=1e-12)
    assert list(model.inverse_transform(scores).columns) == ["c", "a", "b"]
    with pytest.raises(gpupca.InputError, match="no column 'c'"):
        model.transform(frame[["a", "b"]])
    with pytest.raises(gpupca.InputError, match=r"'note'.*columns="):
        gpupca.fit(frame, columns=["a", "note"])


def test_a_model_prints_as_a_table():
    lines = str(gpupca.fit(POINTS)).splitlines()
    assert lines[1].split() == ["component", "variance", "share", "cumulative"]
    assert lines[2].split() == ["PC1", "6.33333", "97.44%", "97.44%"]
    assert len(str(gpupca.fit(decaying(200, 100))).splitlines()) < 25


@pytest.fixture
def saved(tmp_path):
    gpupca.fit(DATA, 2).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def test_saving_and_pickling_keep_everything(tmp_path):
    holed = np.where(DATA > 5, np.nan, DATA)
    model = gpupca.fit(holed, 3, scale=True, whiten=True, missing="mean", columns=[4, 1, 0, 2])
    model.save(tmp_path / "no-extension")
    for copy in (gpupca.load(tmp_path / "no-extension"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.transform(holed), model.transform(holed))
        assert copy.diagnostics == model.diagnostics


def test_a_model_of_format_1_opens():
    model = gpupca.load(Path(__file__).parent / "stored" / "model-v1.npz")
    assert model.feature_names == ("x", "y")
    assert_allclose(model.transform(POINTS)[:, 0], [-2.4412, -1.8600, 1.7437, 2.5574], atol=5e-5)


def test_any_damage_is_a_clear_error_or_harmless(saved):
    whole, expected = saved.read_bytes(), gpupca.load(saved).transform(DATA)
    flipped = [
        whole[:i] + bytes([whole[i] ^ 0xFF]) + whole[i + 1 :] for i in range(0, len(whole), 7)
    ]
    refused = 0
    for content in [b"", whole[:100], whole[:-30], b"a,b\n1,2\n", *flipped]:
        saved.write_bytes(content)
        try:
            assert_array_equal(gpupca.load(saved).transform(DATA), expected)
        except gpupca.ModelFileError:
            refused += 1
    assert refused > len(flipped) / 2


def _rewrite(path, **changes):
    with np.load(path) as archive:
        np.savez(path, **(dict(archive) | changes))


def test_a_newer_file_says_to_upgrade(saved):
    header = json.dumps({"format": "gpupca model", "version": 99}).encode()
    _rewrite(saved, header=np.frombuffer(header, np.uint8))
    with pytest.raises(gpupca.ModelFileError, match=r"version 99.*Upgrade"):
        gpupca.load(saved)


@pytest.mark.parametrize("mean", [np.array([{}] * 6), np.zeros(5), np.full(6, np.nan)])
def test_pickles_and_wrong_arrays_are_refused(saved, mean):
    _rewrite(saved, mean=mean)
    with pytest.raises(gpupca.ModelFileError, match="damaged"):
        gpupca.load(saved)


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    before = saved.read_bytes()

    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(gpupca.OutputError, match="No space left"):
        gpupca.fit(DATA, 1).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
