"""What a killed process leaves behind, and what must never be taken for that."""

import errno
import fcntl
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import zarr

import gpupca
from gpupca.outputs import open_rows
from gpupca.storage import work_folder
from gpupca.storage.atomic import atomic_path
from tests.files.support import DENSE, read_back

WRITING = """
import sys, numpy as np, gpupca.outputs
with gpupca.outputs.open_rows(sys.argv[1], 2, float) as writer:
    writer.write(np.ones((200_000 if "xlsx" not in sys.argv[1] else 5, 2)))
    print(flush=True)
    input()
"""
COPYING = """
import sys, gpupca
source = gpupca.open(sys.argv[1])
print(flush=True)
input()
gpupca.fit(source)
"""
SWAPPING = """
import pathlib, sys, numpy as np, gpupca.outputs
rename = pathlib.Path.rename
def rename_and_wait(path, target):
    rename(path, target)
    if path.name == sys.argv[2]:
        print(flush=True)
        input()
pathlib.Path.rename = rename_and_wait
with gpupca.outputs.open_rows(sys.argv[1], 2, float) as writer:
    writer.write(np.ones((5, 2)))
"""


@contextmanager
def waiting(program, *arguments):
    """A process that has run up to its `input()`."""
    command = [sys.executable, "-c", program, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        yield process


def kill(program, *arguments):
    with waiting(program, *arguments) as process:
        process.kill()
    assert process.returncode == -signal.SIGKILL


def write(path, values=DENSE):
    with open_rows(path, values.shape[1], values.dtype) as writer:
        writer.write(values)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("suffix", [".npy", ".xlsx", ".zarr"])
def test_a_later_write_removes_the_draft_of_a_killed_one(tmp_path, suffix):
    kill(WRITING, tmp_path / f"first{suffix}")
    [left] = names(tmp_path)
    assert left.startswith(".")
    write(tmp_path / "second.csv")
    assert names(tmp_path) == ["second.csv"]


def test_the_drafts_of_live_writers_stay(tmp_path):
    with waiting(WRITING, tmp_path / "theirs.npy") as process:
        with atomic_path(tmp_path / "ours.txt") as draft:
            draft.write_text("ours")
            write(tmp_path / "third.npy")
        process.communicate(b"\n")
    assert names(tmp_path) == ["ours.txt", "theirs.npy", "third.npy"]
    assert np.load(tmp_path / "theirs.npy").shape == (200_000, 2)


def test_another_hosts_draft_goes_only_when_it_is_unlocked_and_long_idle(tmp_path, monkeypatch):
    def survives(draft):
        write(tmp_path / "ours.npy")
        return draft.exists()

    monkeypatch.setattr(socket, "gethostname", lambda: "another host")
    with waiting(WRITING, tmp_path / "theirs.npy") as process:
        [folder] = tmp_path.iterdir()
        for path in (folder, *folder.iterdir()):
            os.utime(path, (0, 0))
        assert survives(folder)
        process.kill()
    # Now it looks like a live writer whose lock this host cannot see.
    os.utime(folder / "draft.npy")
    assert survives(folder)
    os.utime(folder / "draft.npy", (0, 0))
    assert not survives(folder)


def test_without_locks_outputs_are_written_and_nothing_is_removed(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", no_locks)
        unlocked = work_folder.WorkFolder(tmp_path)
        write(tmp_path / "first.npy")
    write(tmp_path / "second.npy")
    assert names(tmp_path) == [unlocked.path.name, "first.npy", "second.npy"]


def test_a_users_files_stay_whatever_their_names(tmp_path):
    kill(WRITING, tmp_path / "out.npy")
    [left] = tmp_path.iterdir()
    file, folder, link = (left.with_name(f"{left.name[:-37]}{n * 32}.part") for n in "012")
    kept = left.rename(tmp_path / "kept")
    file.write_text("mine")
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    link.symlink_to(kept)
    (tmp_path / ".data.part.npy").write_text("mine")
    before = set(tmp_path.rglob("*"))
    write(tmp_path / "out.npy")
    assert set(tmp_path.rglob("*")) == before | {tmp_path / "out.npy"}


@pytest.mark.parametrize(("moved", "rows"), [("out.zarr", len(DENSE)), ("draft", 5)])
def test_a_kill_while_stores_change_places_loses_neither(tmp_path, moved, rows):
    write(tmp_path / "out.zarr")
    kill(SWAPPING, tmp_path / "out.zarr", moved)
    write(tmp_path / "other.npy")
    assert names(tmp_path) == ["other.npy", "out.zarr"]
    assert len(zarr.open_array(tmp_path / "out.zarr")[:]) == rows


def test_a_crowded_folder_is_listed_once(tmp_path, monkeypatch):
    listed, listdir = [], os.listdir
    monkeypatch.setattr(work_folder, "_CROWDED_ENTRIES", 2)
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    for number in range(9):
        write(tmp_path / f"{number}.npy")
    assert listed.count(tmp_path) == 4


def test_a_later_copy_removes_that_of_a_killed_process_only(samples, scratch):
    packed = samples / "packed.h5.bz2"
    with waiting(COPYING, packed) as live:
        [theirs] = scratch.iterdir()
        kill(COPYING, packed)
        [left] = set(scratch.iterdir()) - {theirs}
        source = gpupca.open([packed] * 3)
        [ours] = set(scratch.iterdir()) - {theirs}
        live.communicate(b"\n")
    assert (live.returncode, left.exists(), ours.stat().st_mode & 0o077) == (0, False, 0)
    np.testing.assert_array_equal(read_back(source)[0], np.vstack([DENSE] * 3))
