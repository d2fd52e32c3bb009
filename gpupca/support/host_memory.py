"""How much memory this process can still take."""

from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
# Folder, limit file, usage file, and the statistic for page cache that can be given back.
_VERSIONS = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def free_host_memory() -> int:
    import psutil

    return min([int(psutil.virtual_memory().available), *_cgroup_headrooms()])


def _cgroup_headrooms() -> list[int]:
    """What is left under the limit of each control group above this process."""
    if not _MEMBERSHIP.exists():
        return []
    groups = {
        Path(line.split(":", 2)[2].lstrip("/")) for line in _MEMBERSHIP.read_text().splitlines()
    }
    headrooms = []
    for group in {ancestor for own in groups for ancestor in (own, *own.parents)}:
        for folder, limit_file, usage_file, reclaimable in _VERSIONS:
            home = _CGROUPS / folder / group
            try:
                limit = int((home / limit_file).read_text())
                used = int((home / usage_file).read_text())
                statistics = dict(map(str.split, (home / "memory.stat").read_text().splitlines()))
            except (OSError, ValueError):  # No such group, or its limit is "max".
                continue
            headrooms.append(max(0, limit - used + int(statistics.get(reclaimable, 0))))
    return headrooms
