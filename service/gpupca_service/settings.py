"""What the operator chooses. `gpupca serve` makes a flag and a variable of each field."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeAlias

from gpupca.errors import OptionError
from gpupca.options.policy import Policy

BYTES = "a number of bytes"
Size: TypeAlias = Annotated[int, BYTES]

_PRIVATE_LINK = re.compile(r"tls://.+|(tcp://)?(localhost|127(\.\d+){3}|\[::1\]):\d+")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The last annotation of each field describes it."""

    data_root: Annotated[tuple[Path, ...], "A folder whose files jobs may read. Repeatable."] = ()
    state: Annotated[Path, "The folder for jobs, uploads and results."] = Path("gpupca-state")
    host: Annotated[str, "The address to listen on."] = "127.0.0.1"
    port: Annotated[int, "The port to listen on; 0 takes a free one."] = 8000
    allowed_host: Annotated[
        tuple[str, ...],
        "A name, besides localhost, by which clients may call this server. Repeatable.",
    ] = ()
    allow_remote: Annotated[
        tuple[str, ...],
        "A remote prefix that jobs may read, such as s3://bucket/shared/. Repeatable.",
    ] = ()
    workers: Annotated[
        int | None, "How many jobs run at once, small ones aside. Default: one per GPU, or one."
    ] = None
    scheduler: Annotated[
        str | None, "A Dask scheduler to run the jobs on: tls://HOST:PORT, or tcp:// on loopback."
    ] = None
    trust_network: Annotated[bool, "Allow a --scheduler on another machine without TLS."] = False
    max_queue: Annotated[int, "The most jobs that may wait."] = 1000
    max_body: Annotated[Size, "The largest JSON request."] = 8 * 10**6
    max_upload: Annotated[Size, "The largest upload."] = 10**10
    max_array: Annotated[Size, "The largest dataset, by the size that it declares."] = 10**12
    max_components: Annotated[int, "The most components that a job may keep."] = 10_000
    max_seconds: Annotated[float, "The longest that a job may run."] = 86_400
    max_result: Annotated[Size, "The most that one job's results may take."] = 2 * 10**10
    max_stored: Annotated[Size, "The most that all results and uploads may take."] = 10**11
    keep_days: Annotated[float, "How long finished jobs and uploads are kept."] = 30

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) in (int, float) and name != "port" and not 0 < value < 2**63:
                flag = "--" + name.replace("_", "-")
                raise OptionError(f"{flag} {value:g} is not allowed. Give a number above 0.")
        if self.keep_days > 36_500:
            raise OptionError("--keep-days is above 36,500. Give a shorter time.")
        if not 0 <= self.port <= 65535:
            raise OptionError(f"--port {self.port} is not allowed. Give one from 0 to 65535.")
        if self.scheduler and not (self.trust_network or _PRIVATE_LINK.fullmatch(self.scheduler)):
            raise OptionError(
                f"--scheduler {self.scheduler} is neither tls://HOST:PORT nor on loopback. "
                "Without TLS, whoever reaches a Dask cluster can run code on it and on this "
                "server. Use TLS, or add --trust-network."
            )

    @property
    def keep_seconds(self) -> float:
        return self.keep_days * 86_400

    def policy(self) -> Policy:
        return Policy(
            roots=self.data_root, remote_prefixes=self.allow_remote, max_bytes=self.max_array
        )
