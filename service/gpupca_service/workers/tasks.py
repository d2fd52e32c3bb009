"""What a worker can be asked to do. All parsing of datasets happens here."""

import json
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import gpupca
from gpupca.support.sizes import format_size
from gpupca_service.problems import Problem, disk_full
from gpupca_service.state import MODEL_FILE, UPLOAD_SCHEME, sync
from gpupca_service.workers.results import write_model
from gpupca_service.workers.runtime import Runtime

Send: TypeAlias = Callable[[str, Any], None]

# About half a second on one core.
_LIGHT_CELLS = 8_000_000
_LIGHT_OPERATIONS = 2e9
_PROGRESS_SECONDS = 0.1


class TooLargeForLight(Exception):
    pass


@dataclass
class Order:
    task: str
    request: str
    model: str | None
    """The folder of the fit whose model is applied."""
    folder: str | None
    """Where the results go."""
    uploads: str
    policy: dict[str, Any]
    max_components: int
    max_result: int
    room: int

    @cached_property
    def body(self) -> dict[str, Any]:
        return dict(json.loads(self.request))

    def open_dataset(self) -> Any:
        options = dict(self.body["dataset"])
        uri = options.pop("uri")
        uris = [uri] if isinstance(uri, str) else uri
        uploaded = {
            one: Path(self.uploads, one.removeprefix(UPLOAD_SCHEME))
            for one in uris
            if one.startswith(UPLOAD_SCHEME)
        }
        roots = [*self.policy["roots"], *(path.parent for path in uploaded.values())]
        refs = [str(uploaded.get(one, one)) for one in uris]
        policy = replace(gpupca.Policy(**self.policy), roots=roots)
        return gpupca.open(refs[0] if isinstance(uri, str) else refs, policy=policy, **options)

    def public(self, message: str) -> str:
        """`message` with the client's names for the server's files."""
        message = message.replace(f"{self.uploads}/", UPLOAD_SCHEME)
        return message.replace(f"{self.folder}/", "") if self.folder else message

    def check_size(self, size: float) -> None:
        if size > self.max_result:
            raise Problem(
                "result-too-large",
                f"The results take {format_size(size)}, but a job may store "
                f"{format_size(self.max_result)} (--max-result). Keep fewer components, or ask for "
                "the scores of fewer rows.",
            )
        if size > self.room:
            raise Problem(
                "storage-full",
                f"The results take {format_size(size)}, but --max-stored leaves "
                f"{format_size(max(0, self.room))}. Delete finished jobs or uploads.",
            )


def carry_out(order: Order, runtime: Runtime, send: Send) -> Any:
    if order.task == "rows":
        return _score_rows(order)
    source = order.open_dataset()
    if order.task == "plan":
        return _plan(order, runtime, source)
    cells = source.n_rows * source.n_columns
    operations = cells * min(source.n_rows, source.n_columns)
    if runtime.light and (cells > _LIGHT_CELLS or operations > _LIGHT_OPERATIONS):
        raise TooLargeForLight
    return _run_job(order, runtime, source, _reporter(send))


def _run_job(order: Order, runtime: Runtime, source: Any, progress: Any) -> dict[str, Any]:
    assert order.folder
    folder, body = Path(order.folder), order.body
    if order.model:
        model, memory = _load(order.model), None
        _check_expected_size(order, source, model.n_components, model_copies=0)
        folder.mkdir()
    else:
        options = _fit_options(order, source) | runtime.options(body["options"]["device"])
        model, memory = gpupca.fit(source, **options, progress=progress), options["memory"]
        if model.diagnostics.device == "cpu" and options["device"] == "auto":
            runtime.check_gpu()
        how = replace(
            model.diagnostics,
            device=runtime.name_of(model.diagnostics.device),
            notes=tuple(map(order.public, model.diagnostics.notes)),
        )
        _check_expected_size(order, source, model.n_components)
        folder.mkdir()
        write_model(replace(model, diagnostics=how), folder)
    if body["scores"]:
        out = folder / f"scores.{body['scores']}"
        model.transform(source, out=out, memory=memory, client=runtime.client, progress=progress)
    files = sorted(folder.iterdir())
    size = sum(file.stat().st_size for file in files)
    order.check_size(size)
    sync(*files, folder, folder.parent)
    return {"files": [file.name for file in files], "size": size}


def _plan(order: Order, runtime: Runtime, source: Any) -> dict[str, Any]:
    device = order.body["options"]["device"]
    plan = gpupca.plan(source, **_fit_options(order, source) | runtime.plan_options(device))
    return plan.to_dict() | ({"device": device} if ":" in device else {})


def _fit_options(order: Order, source: Any) -> dict[str, Any]:
    """The request's options, once the limits on what they would give have been checked."""
    options: dict[str, Any] = order.body["options"]
    wanted = options["n_components"]
    if not isinstance(wanted, float):
        most = min(source.n_rows, _width(order, source))
        _check_expected_size(order, source, min(wanted or most, most))
    return options


def _width(order: Order, source: Any) -> int:
    return len(order.body.get("options", {}).get("columns") or ()) or int(source.n_columns)


def _check_expected_size(order: Order, source: Any, count: int, model_copies: int = 2) -> None:
    """Refuse before the work, and before filling a disk that other jobs need."""
    if model_copies and count > order.max_components:
        raise Problem(
            "result-too-large",
            f"This would keep {count:,} components, but a job may keep {order.max_components:,} "
            "(--max-components). Give a smaller n_components.",
        )
    size = model_copies * count * _width(order, source) * 8
    if order.body["scores"] and source.rows_known:
        size += source.n_rows * count * max(4, source.dtype.itemsize)
    order.check_size(size)
    if size > shutil.disk_usage(order.uploads).free:
        raise disk_full()


def _score_rows(order: Order) -> dict[str, Any]:
    assert order.model
    model, rows = _load(order.model), order.body["rows"]
    if isinstance(rows[0], dict):
        # They are in the model's order now, so its choice of columns must not be made again.
        rows, model = _by_name(rows, model.feature_names), model.with_features(positions=None)
    scores = model.transform(np.array(rows, dtype=np.float64))
    return {"component_names": model.component_names, "scores": scores.tolist()}


def _by_name(rows: list[dict[str, Any]], names: tuple[str, ...] | None) -> list[list[Any]]:
    if names is None:
        raise Problem("bad-data", "This model's columns have no names. Give each row as a list.")
    for number, row in enumerate(rows):
        for name in names:
            if name not in row:
                raise Problem(
                    "bad-data",
                    f"Row {number} lacks the column {name!r}. Give a number, or null if missing.",
                )
            if isinstance(row[name], str):
                raise Problem(
                    "bad-data", f"Row {number} has text in the column {name!r}. Give a number."
                )
    return [[row[name] for name in names] for row in rows]


@lru_cache(maxsize=2)
def _load(folder: str) -> gpupca.Model:
    return gpupca.load(Path(folder, MODEL_FILE))


def _reporter(send: Send) -> Callable[[gpupca.Progress], None]:
    last = float("-inf")

    def report(event: gpupca.Progress) -> None:
        nonlocal last
        if time.monotonic() - last >= _PROGRESS_SECONDS or event.fraction == 1:
            last = time.monotonic()
            send("progress", event)

    return report
