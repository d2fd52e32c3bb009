"""Jobs and uploads in SQLite.

Only the event loop's thread uses the store, and no method but `flush` waits, so a check followed
by a write needs no lock. Each change of status names the status that it starts from, which is why
no job ends twice.
"""

import asyncio
import json
import sqlite3
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from gpupca.errors import OptionError
from gpupca_service.problems import disk_full
from gpupca_service.state import sync

Status: TypeAlias = Literal["pending", "running", "succeeded", "failed", "cancelled"]
Kind: TypeAlias = Literal["fit", "transform"]

# Step N takes the schema from version N to N + 1. Add steps; never change one.
_MIGRATIONS = (
    """
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        kind TEXT NOT NULL,
        status TEXT NOT NULL DEFAULT 'pending',
        model_job TEXT,
        device TEXT NOT NULL,
        large INTEGER NOT NULL,
        key TEXT UNIQUE,
        fingerprint TEXT NOT NULL,
        created REAL NOT NULL,
        started REAL,
        finished REAL,
        worker TEXT,
        attempts INTEGER NOT NULL DEFAULT 0,
        deaths INTEGER NOT NULL DEFAULT 0,
        size INTEGER NOT NULL DEFAULT 0,
        files TEXT NOT NULL DEFAULT '[]',
        error TEXT,
        summary TEXT NOT NULL
    );
    CREATE INDEX jobs_by_status ON jobs (status, number);
    CREATE INDEX jobs_by_end ON jobs (finished);
    -- What only an unfinished job has: its whole request, and the uploads and model it reads.
    CREATE TABLE requests (job TEXT PRIMARY KEY, body TEXT NOT NULL);
    CREATE TABLE needs (job TEXT, needed TEXT, PRIMARY KEY (job, needed)) WITHOUT ROWID;
    CREATE INDEX needs_by_needed ON needs (needed);
    CREATE TABLE uploads (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        name TEXT NOT NULL,
        size INTEGER NOT NULL,
        created REAL NOT NULL
    );
    """,
)
SCHEMA_VERSION = len(_MIGRATIONS)
LAST_NUMBER = 2**53

_UNFINISHED = "status IN ('pending', 'running')"
_UNNEEDED = "id NOT IN (SELECT needed FROM needs)"
_EXPIRED_AT_ONCE = 200


@dataclass(frozen=True)
class Job:
    number: int
    id: str
    kind: Kind
    status: Status
    model_job: str | None
    device: str
    large: bool
    """Known to be too much for the light worker."""
    key: str | None
    fingerprint: str
    created: float
    started: float | None
    finished: float | None
    worker: str | None
    attempts: int
    deaths: int
    size: int
    files: str
    error: str | None
    summary: str
    """The request without its long lists. This, `files` and `error` are JSON."""

    @property
    def folder(self) -> str:
        return f"{self.id}.{self.attempts}"


@dataclass(frozen=True)
class Upload:
    number: int
    id: str
    name: str
    size: int
    created: float


@dataclass(frozen=True)
class Submission:
    kind: Kind
    model_job: str | None
    device: str
    large: bool
    key: str | None
    fingerprint: str
    summary: str
    body: str
    needs: Collection[str]


def new_id() -> str:
    return uuid.uuid4().hex


class Store:
    def __init__(self, path: Path) -> None:
        self._log = path.with_name(path.name + "-wal")
        try:
            path.touch(mode=0o600)
            with ExitStack() as on_failure:
                self._db = on_failure.enter_context(closing(sqlite3.connect(path)))
                self._db.row_factory = sqlite3.Row
                self._migrate(path)
                self.stored_bytes: int = self._value(
                    "SELECT coalesce(sum(size), 0) "
                    "FROM (SELECT size FROM jobs UNION ALL SELECT size FROM uploads)"
                )
                on_failure.pop_all()
        except (sqlite3.DatabaseError, OSError) as error:
            raise OptionError(
                f"Cannot open the job store {path}: {error}. "
                "Fix that, restore it from a copy, or give --state another folder."
            ) from error

    def close(self) -> None:
        self._db.close()

    async def flush(self) -> None:
        """A commit survives `kill -9` at once, and a power cut after this.

        SQLite's own sync at each commit would hold up every other request.
        """
        await asyncio.to_thread(sync, self._log)

    def add(self, submission: Submission) -> Job:
        values = vars(submission) | {"id": new_id(), "created": time.time()}
        with self._writing():
            [job] = self._jobs(
                "INSERT INTO jobs (id, kind, model_job, device, large, key, fingerprint, created, "
                "summary) VALUES (:id, :kind, :model_job, :device, :large, :key, :fingerprint, "
                ":created, :summary) RETURNING *",
                values,
            )
            self._db.execute("INSERT INTO requests VALUES (:id, :body)", values)
            needs = [(job.id, needed) for needed in set(submission.needs)]
            self._db.executemany("INSERT INTO needs VALUES (?, ?)", needs)
        return job

    def job(self, job_id: str) -> Job | None:
        return next(iter(self._jobs("SELECT * FROM jobs WHERE id = ?", [job_id])), None)

    def job_with_key(self, key: str) -> Job | None:
        return next(iter(self._jobs("SELECT * FROM jobs WHERE key = ?", [key])), None)

    def jobs(self, status: Status | None, before: int, limit: int) -> list[Job]:
        """The newest first."""
        chosen = "AND status = :status" if status else ""
        return self._jobs(
            f"SELECT * FROM jobs WHERE number < :before {chosen} ORDER BY number DESC LIMIT :limit",
            {"status": status, "before": before, "limit": limit},
        )

    def count(self, status: Status) -> int:
        return int(self._value("SELECT count(*) FROM jobs WHERE status = ?", status))

    def request(self, job: Job) -> str:
        return str(self._value("SELECT body FROM requests WHERE job = ?", job.id))

    def claim(self, worker: str, small_only: bool, not_devices: Sequence[str]) -> Job | None:
        """Start the oldest pending job that suits this worker."""
        with self._writing():
            claimed = self._jobs(
                "UPDATE jobs SET status = 'running', started = ?, worker = ?, "
                "attempts = attempts + 1 WHERE number = ("
                "  SELECT number FROM jobs WHERE status = 'pending' AND NOT (large AND ?) "
                "  AND device NOT IN (SELECT value FROM json_each(?)) ORDER BY number LIMIT 1"
                ") RETURNING *",
                [time.time(), worker, small_only, json.dumps(not_devices)],
            )
        return next(iter(claimed), None)

    def requeue(self, job: Job, *, died: bool = False, large: bool = False) -> None:
        """Put a running job back in its old place in the queue."""
        with self._writing():
            self._db.execute(
                "UPDATE jobs SET status = 'pending', started = NULL, worker = NULL, "
                "deaths = deaths + ?, large = large OR ? WHERE id = ? AND status = 'running'",
                [died, large, job.id],
            )

    def finish(
        self,
        job: Job,
        status: Status,
        *,
        error: dict[str, Any] | None = None,
        files: Sequence[str] = (),
        size: int = 0,
    ) -> Job | None:
        """End the job. None if it had ended already."""
        with self._writing():
            ended = self._jobs(
                "UPDATE jobs SET status = ?, finished = ?, error = ?, files = ?, size = ? "
                f"WHERE id = ? AND {_UNFINISHED} RETURNING *",
                [status, time.time(), error and json.dumps(error), json.dumps(files), size, job.id],
            )
            self._db.execute("DELETE FROM requests WHERE job = ?", [job.id])
            self._db.execute("DELETE FROM needs WHERE job = ?", [job.id])
        self.stored_bytes += size * len(ended)
        return next(iter(ended), None)

    def add_upload(self, upload_id: str, name: str, size: int) -> Upload:
        with self._writing():
            [upload] = self._uploads(
                "INSERT INTO uploads (id, name, size, created) VALUES (?, ?, ?, ?) RETURNING *",
                [upload_id, name, size, time.time()],
            )
        self.stored_bytes += size
        return upload

    def upload(self, upload_id: str) -> Upload | None:
        return next(iter(self._uploads("SELECT * FROM uploads WHERE id = ?", [upload_id])), None)

    def uploads(self, before: int, limit: int) -> list[Upload]:
        query = "SELECT * FROM uploads WHERE number < ? ORDER BY number DESC LIMIT ?"
        return self._uploads(query, [before, limit])

    def needed_by(self, item: Job | Upload) -> str | None:
        """An unfinished job that reads this upload, or this job's model."""
        job: str | None = self._value("SELECT min(job) FROM needs WHERE needed = ?", item.id)
        return job

    def delete(self, *items: Job | Upload) -> None:
        with self._writing():
            for item in items:
                table = "jobs" if isinstance(item, Job) else "uploads"
                self._db.execute(f"DELETE FROM {table} WHERE id = ?", [item.id])
        self.stored_bytes -= sum(item.size for item in items)

    def expired(self, before: float) -> list[Job | Upload]:
        """Some of what has outlived its time, and that no unfinished job needs."""
        bounds = [before, _EXPIRED_AT_ONCE]
        return [
            *self._jobs(f"SELECT * FROM jobs WHERE finished < ? AND {_UNNEEDED} LIMIT ?", bounds),
            *self._uploads(
                f"SELECT * FROM uploads WHERE created < ? AND {_UNNEEDED} LIMIT ?", bounds
            ),
        ]

    def folders(self) -> set[str]:
        """The names of all the folders that hold a result or an upload."""
        rows = self._db.execute(
            "SELECT id || '.' || attempts FROM jobs WHERE status = 'succeeded' "
            "UNION ALL SELECT id FROM uploads"
        )
        return {name for (name,) in rows}

    def _migrate(self, path: Path) -> None:
        version = self._value("PRAGMA user_version")
        if version > SCHEMA_VERSION:
            raise OptionError(
                f"{path} has schema version {version}, but this gpupca reads up to version "
                f"{SCHEMA_VERSION}. Upgrade gpupca to open it."
            )
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        for reached, step in enumerate(_MIGRATIONS[version:], start=version + 1):
            self._db.executescript(f"BEGIN; {step}; PRAGMA user_version = {reached}; COMMIT;")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._db:
                yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise disk_full() from error
            raise

    def _jobs(self, query: str, values: Any) -> list[Job]:
        return [Job(**row) for row in self._db.execute(query, values)]

    def _uploads(self, query: str, values: Any) -> list[Upload]:
        return [Upload(**row) for row in self._db.execute(query, values)]

    def _value(self, query: str, *values: Any) -> Any:
        return self._db.execute(query, values).fetchone()[0]
