"""The progress bar, which appears on stderr once work turns out to be long."""

import sys
import time
from typing import Any

import click

from gpupca.options.progress import Progress

_QUIET_SECONDS = 1.0
# A log file gets a new state seldom, because it keeps them all.
_LOG_SECONDS = 5.0
_LAYOUT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


class ProgressBar:
    """A callback for `progress=`. Each pass gets a bar, which is wiped when the pass ends."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._bar: Any = None

    def __call__(self, event: Progress) -> None:
        if event.fraction >= 1:
            self.close()
        elif time.monotonic() - self._started >= _QUIET_SECONDS:
            self._show(f"pass {event.pass_number} ({event.stage})", event.fraction)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _show(self, label: str, fraction: float) -> None:
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=label,
                total=1.0,
                initial=fraction,
                leave=False,
                miniters=0,
                mininterval=0.1 if sys.stderr.isatty() else _LOG_SECONDS,
                bar_format=_LAYOUT,
            )
        self._bar.set_description_str(label, refresh=False)
        self._bar.update(fraction - self._bar.n)


def progress_bar() -> ProgressBar:
    """A bar that is wiped when the running command ends, however it ends."""
    bar = ProgressBar()
    click.get_current_context().call_on_close(bar.close)
    return bar
