"""A temporary local copy of a file in which a reader could not seek."""

import uuid
import weakref
from dataclasses import replace
from pathlib import Path
from typing import IO

from gpupca.sources.locations.location import Location
from gpupca.storage.scratch import private_folder, scratch_folder
from gpupca.storage.work_folder import WorkFolder

_PIECE_BYTES = 4 << 20


class _Owner:
    """The copy lasts as long as this does, or until the program ends."""

    def __init__(self, purpose: str) -> None:
        folder = private_folder(purpose)
        self.path = folder.path / uuid.uuid4().hex
        self.remove = weakref.finalize(self, _remove, self.path, folder)


def _remove(path: Path, _keeps: WorkFolder) -> None:
    path.unlink(missing_ok=True)


def local_copy(location: Location, stream: IO[bytes], decompressed: bool = False) -> Location:
    """`location`, with what `stream` gives in place of its bytes."""
    purpose = f"A temporary copy of {location.label}"
    owner = _Owner(purpose)
    try:
        with scratch_folder(0, purpose):
            copy = owner.path.open("xb")
        with copy:
            while piece := stream.read(_PIECE_BYTES):
                location.check_size(copy.tell() + len(piece))
                with scratch_folder(len(piece), purpose):
                    copy.write(piece)
                    copy.flush()
    except BaseException:
        owner.remove()
        raise
    return replace(location, path=str(owner.path), keeps=owner, decompressed=decompressed)
