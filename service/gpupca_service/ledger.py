"""The life of jobs and uploads: the store and the files kept in step, and who waits for them."""

import asyncio
import logging
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from gpupca.support.sizes import format_size
from gpupca_service import metrics
from gpupca_service.logs import log, record
from gpupca_service.problems import Problem, disk_full
from gpupca_service.settings import Settings
from gpupca_service.state import State
from gpupca_service.store import LAST_NUMBER, Job, Status, Store, Upload

_Result = TypeVar("_Result")


class Ledger:
    def __init__(self, settings: Settings, state: State, store: Store) -> None:
        self.settings, self.state, self.store = settings, state, store
        self._endings: dict[str, asyncio.Event] = {}
        self._closing = False

    def recover(self) -> None:
        """Take over from a server that may have been killed."""
        self.state.release_reserve()
        self.state.sweep(self.store.folders())
        for job in self.store.jobs("running", LAST_NUMBER, -1):
            self.store.requeue(job)
            record("job requeued", job=job.id, reason="the server stopped")

    def folder(self, item: Job | Upload) -> Path:
        if isinstance(item, Job):
            return self.state.results / item.folder
        return self.state.uploads / item.id

    def room(self) -> int:
        """The bytes that --max-stored still allows."""
        return self.settings.max_stored - self.store.stored_bytes

    def check_quota(self, size: int) -> None:
        if size > self.room():
            raise Problem(
                "storage-full",
                f"Results and uploads take {format_size(self.store.stored_bytes)}, which leaves no "
                f"room for this within {format_size(self.settings.max_stored)} (--max-stored). "
                "Delete finished jobs or uploads.",
            )

    def check_room(self, size: int = 1) -> None:
        self.check_quota(size)
        if size > self.state.free_bytes():
            raise disk_full()

    def write(self, change: Callable[[], _Result]) -> _Result:
        """Make a change to the store that must not fail for a full disk."""
        try:
            return change()
        except Problem:
            self.state.release_reserve()
            return change()

    def finish(self, job: Job, status: Status, **outcome: Any) -> Job | None:
        """`Store.finish`, which also tells those who wait."""
        ended = self.write(lambda: self.store.finish(job, status, **outcome))
        if ended is None:
            return None
        metrics.JOBS_FINISHED.labels(status).inc()
        if status == "succeeded" and ended.started and ended.finished:
            metrics.JOB_SECONDS.observe(ended.finished - ended.started)
        error = outcome.get("error")
        level = logging.WARNING if error else logging.INFO
        record("job finished", level, job=job.id, status=status, error=error and error["type"])
        if ending := self._endings.pop(job.id, None):
            ending.set()
        return ended

    async def ending(self, job_id: str) -> None:
        """Return when the job has ended, or the server is stopping."""
        job = self.store.job(job_id)
        if job and job.finished is None and not self._closing:
            await self._endings.setdefault(job_id, asyncio.Event()).wait()

    def release_waiters(self) -> None:
        self._closing = True
        for ending in self._endings.values():
            ending.set()

    async def delete(self, *items: Job | Upload) -> None:
        self.write(lambda: self.store.delete(*items))
        # The other way round, a power cut could leave a succeeded job without its files.
        await self.store.flush()
        await remove(*map(self.folder, items))

    async def tidy(self) -> None:
        """Expire what is old, for as long as the server runs."""
        keep = self.settings.keep_seconds
        while True:
            try:
                while expired := self.store.expired(time.time() - keep):
                    await self.delete(*expired)
                    record("expired", count=len(expired))
                await asyncio.to_thread(self.state.keep_reserve)
            except Exception:
                log.exception("expiry failed")
            await asyncio.sleep(min(max(keep / 4, 0.1), 60))


async def remove(*folders: Path) -> None:
    for folder in folders:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
