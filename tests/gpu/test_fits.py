"""Whole fits on the GPU: the routes taken, and what crosses the bus."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from threadpoolctl import threadpool_limits

import gpupca
from gpupca.engine.solvers.finish import orthonormal
from gpupca.sources.dense import DenseSource
from gpupca.support.arrays import is_on_gpu
from tests.support.devices import place
from tests.support.reference import assert_promise
from tests.support.spectra import decaying

TALL = decaying(30_000, 40, offset=5.0, dtype=np.float32)
EMBEDDINGS = decaying(2100, 260, offset=1.0, dtype=np.float32)
WIDE = decaying(260, 2100, offset=1.0, dtype=np.float32)
SPARSE = scipy.sparse.random_array((4000, 300), density=0.1, format="csr", dtype="f4", rng=0)
SPARSE = (SPARSE * np.arange(1, 301, dtype="f4") ** -0.5).tocsr()


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    ("data", "solver"),
    [
        (TALL, "covariance"),
        (np.asfortranarray(TALL), "covariance"),
        (EMBEDDINGS, "covariance"),
        (EMBEDDINGS, "randomized"),
        (WIDE, "gram"),
    ],
    ids=["fused", "fused by columns", "tensor cores", "iteration", "gram"],
)
def test_routes_keep_the_promise_in_float32(gpu, data, solver, on_device):
    model = gpupca.fit(place(data, gpu) if on_device else data, 6, solver=solver, device=gpu)
    assert (model.diagnostics.device, model.diagnostics.precision) == (gpu, "float32")
    assert_promise(model, data)


def test_data_on_the_gpu_is_fitted_and_transformed_there(gpu):
    data = place(TALL, gpu)
    model = gpupca.fit(data, 3)
    scores = model.transform(data)
    assert model.diagnostics.device == gpu
    assert is_on_gpu(scores)
    assert is_on_gpu(model.inverse_transform(scores))
    np.testing.assert_allclose(scores.get(), (TALL - model.mean) @ model.components.T, atol=1e-5)
    np.testing.assert_array_equal(data.get(), TALL)


def test_another_librarys_tensor_is_read_in_place(gpu):
    data = place(TALL[:3000], gpu)
    tensor = SimpleNamespace(__dlpack__=data.__dlpack__, __dlpack_device__=lambda: (2, 0))
    model = gpupca.fit(tensor, 3)
    assert model.diagnostics.device == gpu
    assert is_on_gpu(model.transform(tensor))
    assert_promise(model, TALL[:3000])


def test_torch_tensors_come_back_as_torch_tensors(real_gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    tensor = torch.from_numpy(TALL).cuda()
    model = gpupca.fit(tensor, 3)
    scores = model.transform(tensor)
    assert scores.is_cuda
    np.testing.assert_allclose(scores.cpu().numpy(), model.transform(TALL), atol=1e-5)


def test_tall_data_on_the_gpu_is_neither_copied_nor_downloaded(card, simulated_backend):
    data = place(TALL, "cuda")
    card.peak = 0
    simulated_backend.block_bytes = 1 << 16
    model = gpupca.fit(data, 3, solver="covariance")
    assert model.diagnostics.passes == 1
    assert card.calls["narrow_scatter"] == -(-len(TALL) // 4096)
    assert card.peak < 1.4 * TALL.nbytes
    assert card.downloaded < 0.02 * TALL.nbytes


def test_data_larger_than_the_gpu_streams_through_it(card, simulated_backend):
    card.memory = TALL.nbytes // 2 + (1 << 20)
    assert_promise(gpupca.fit(TALL, 3, device="cuda"), TALL)
    assert not card.calls["out of memory"]


@pytest.mark.parametrize("data", [EMBEDDINGS, TALL, WIDE], ids=["embeddings", "tall", "wide"])
@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_the_plan_covers_the_memory_that_is_used(card, simulated_backend, data, solver):
    options = {"solver": solver, "device": "cuda", "memory": "12MB"}
    card.peak = 0
    gpupca.fit(data, 3, **options)
    assert card.peak <= gpupca.plan(data, 3, **options).memory


@pytest.mark.parametrize("kind", ["array", "weighted", "file"])
def test_several_passes_upload_the_data_once(card, simulated_backend, tmp_path, kind):
    data = np.tile(EMBEDDINGS, (4, 1))
    np.save(tmp_path / "data.npy", data)
    weights = np.arange(len(data)) % 3 if kind == "weighted" else None
    given = tmp_path / "data.npy" if kind == "file" else data
    model = gpupca.fit(given, 3, solver="randomized", device="cuda", weights=weights)
    assert model.diagnostics.passes > 3
    assert card.uploaded < 1.2 * data.nbytes
    assert_promise(model, data, weights=weights)


def test_an_uploaded_frame_still_names_its_columns(card):
    frame = pytest.importorskip("pandas").DataFrame(EMBEDDINGS.copy()).add_prefix("x")
    frame.iloc[7, 3] = np.nan
    assert gpupca.plan(frame, 3, solver="randomized", device="cuda").route.resident
    with pytest.raises(gpupca.InputError, match=r"row 7, column 'x3'"):
        gpupca.fit(frame, 3, solver="randomized", device="cuda")


@pytest.mark.parametrize("solver", ["covariance", "randomized"])
def test_sparse_data(gpu, solver):
    weights = np.arange(SPARSE.shape[0]) % 3
    model = gpupca.fit(SPARSE, 4, solver=solver, device=gpu, weights=weights)
    assert_promise(model, SPARSE, weights=weights)


def test_a_sparse_array_of_cupys_own(gpu):
    assert_promise(gpupca.fit(place(SPARSE, gpu), 4, device=gpu), SPARSE)


def test_sparse_blocks_stay_on_the_gpu_between_iterations(card, simulated_backend):
    model = gpupca.fit(SPARSE, 4, solver="randomized", device="cuda", tol=1e-10)
    # The first pass finds the variances, and the last is the library's check.
    assert card.calls["spmm"] == 2 * (model.diagnostics.passes - 2) > 8
    # Once for the variances, and once to stay.
    assert card.uploaded < 2.5 * 12 * SPARSE.nnz


def test_a_few_of_many_components_need_no_full_eigh(card, simulated_backend):
    simulated_backend.direct_eigh_size = 500
    data = decaying(720, 700, power=2.0)
    sizes = []
    card.spoil_eigh = lambda values, vectors: sizes.append(len(values)) or (values, vectors)
    assert_promise(gpupca.fit(data, 3, solver="covariance", device="cuda"), data)
    assert max(sizes, default=0) < 350


@pytest.mark.parametrize("solver", ["covariance", "randomized"])
@pytest.mark.parametrize("on_device", [False, True])
def test_the_host_does_not_wait_for_each_block(card, simulated_backend, solver, on_device):
    data = place(TALL[:6000], "cuda") if on_device else TALL[:6000]

    def waits(block_bytes):
        simulated_backend.block_bytes = block_bytes
        card.calls.clear()
        passes = gpupca.fit(data, 3, solver=solver, device="cuda").diagnostics.passes
        return card.calls["host waits"] / passes

    assert waits(1 << 14) <= waits(1 << 20) + 2


def test_data_made_on_the_callers_stream_is_waited_for(card, simulated_backend):
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        data = cupy.asarray(TALL[:3000]) * 2
        model = gpupca.fit(data, 3)
        scores = model.transform(data).get()
        del data
    expected = (2 * TALL[:3000] - model.mean) @ model.components.T
    np.testing.assert_allclose(scores, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "count", "on_device", "solver"),
    [
        ((50_000_000, 64), 16, True, "covariance"),
        ((100_000, 16_000), 50, True, "randomized"),
        ((4_000_000, 256), 16, False, "covariance"),
    ],
)
def test_plans_for_an_h100(h100, shape, count, on_device, solver):
    source = DenseSource(np.broadcast_to(np.float32(0), shape))
    source.device = "cuda:0" if on_device else "cpu"
    plan = gpupca.plan(source, count, device="cuda")
    assert (plan.solver, plan.route.resident) == (solver, False)


def test_a_file_is_read_once_if_one_pass_will_do(h100):
    source = DenseSource(np.broadcast_to(np.float32(0), (4_000_000, 256)))
    source.in_memory = False
    plan = gpupca.plan(source, 16, device="cuda")
    assert (plan.solver, plan.passes, plan.route.resident) == ("covariance", 1, False)


def test_a_decomposition_on_the_host_is_priced_as_the_hosts(h100):
    machine = gpupca.plan(TALL, 3, device="cuda").machine
    assert machine.decomposition_seconds(20_001) > 3 * machine.decomposition_seconds(20_000)


def test_a_first_compile_must_be_repaid(card, tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    data = np.broadcast_to(np.float32(0), (600_000, 1024))
    with threadpool_limits(1):
        assert 2.1 < gpupca.plan(data, 200, device="cpu").route.seconds < 7
        assert "too small" in gpupca.plan(data, 200).reason
        (tmp_path / "kernel.cubin").touch()
        assert gpupca.plan(data, 200).device == "cuda:0"


@pytest.mark.parametrize("condition", [1e2, 1e7, 1e12])
def test_cholesky_qr_gives_way_when_the_rows_are_nearly_dependent(backend, condition):
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.standard_normal((8, 8)))[0]
    rows = turn * np.geomspace(1, 1 / condition, 8) @ rng.standard_normal((8, 40_000))
    found = orthonormal(backend.upload(rows), backend)
    np.testing.assert_allclose(found @ found.T, np.eye(8), atol=1e-12)
    np.testing.assert_allclose(rows @ found.T @ found, rows, atol=1e-10)


def test_a_process_wide_tf32_switch_changes_nothing(card):
    def fit():
        model = gpupca.fit(place(EMBEDDINGS, "cuda"), 4, solver="randomized")
        return model.transform(place(EMBEDDINGS, "cuda")).get()

    exact = fit()
    card.tf32 = True
    np.testing.assert_array_equal(fit(), exact)


@pytest.mark.parametrize(("capability", "used"), [(90, True), (80, True), (89, False)])
def test_tensor_cores_are_used_only_where_they_pay(card, capability, used):
    card.capability = capability
    gpupca.fit(EMBEDDINGS, 4, solver="covariance", device="cuda")
    assert bool(card.calls["gemm float16"]) == used


def test_more_than_two_billion_values(real_gpu):
    import cupy

    if cupy.cuda.runtime.memGetInfo()[0] < 14e9:
        pytest.skip("the GPU is too small")
    repeats = 2**31 // TALL.size + 1
    model = gpupca.fit(cupy.tile(cupy.asarray(TALL), (repeats, 1)), 3)
    shrink = (len(TALL) - 1) * repeats / (len(TALL) * repeats - 1)
    np.testing.assert_allclose(model.explained_variance, shrink / np.arange(1, 4), rtol=1e-4)
    del model
    cupy.get_default_memory_pool().free_all_blocks()


def test_a_limit_on_cupys_pool_is_kept(gpu):
    import cupy

    pool, data = cupy.get_default_memory_pool(), np.tile(TALL, (4, 1))
    pool.free_all_blocks()
    pool.set_limit(pool.used_bytes() + data.nbytes // 2)
    try:
        assert_promise(gpupca.fit(data, 3, device=gpu), data)
    finally:
        pool.set_limit(0)
