"""Where a worker computes: its CPU, its one GPU, or the cluster."""

import os
from importlib import import_module
from typing import Any

import numpy as np

import gpupca
from gpupca.doctor import find_gpus
from gpupca.errors import DeviceError, MemoryBudgetError
from gpupca.support.dask_clients import connect

# What the first job on a file would otherwise wait for.
_WARM_MODULES = ("gpupca.sources.files", "gpupca.outputs", "scipy.linalg", "dask.threaded")


def list_gpus() -> tuple[list[int], str | None]:
    gpus = find_gpus()
    return [gpu.index for gpu in gpus.working], gpus.reason


class Runtime:
    def __init__(self, device: str, light: bool, scheduler: str | None) -> None:
        self.device, self.light = device, light
        self._scheduler = scheduler
        self._sees_gpu = bool(os.environ.get("CUDA_VISIBLE_DEVICES"))
        self._client: Any = None
        self._gpu_works = True
        for module in _WARM_MODULES:
            import_module(module)
        gpupca.fit(np.eye(3), device="cpu")
        if self._sees_gpu and not light and (reason := list_gpus()[1]):
            raise DeviceError(reason)
        if device == "cluster":
            self._connect()

    def is_usable(self) -> bool:
        return self._gpu_works and (self._client is None or self._client.status == "running")

    def check_gpu(self) -> None:
        """After a job that ended on the CPU: a failure can spoil CUDA for the rest of a process."""
        if self.device.startswith("cuda"):
            try:
                gpupca.fit(np.eye(3), device="cuda")
            except DeviceError:
                self._gpu_works = False
            except MemoryBudgetError:
                pass  # Another process holds its memory for now.

    @property
    def client(self) -> Any:
        """The cluster to run jobs on. The light worker keeps its small jobs out of that queue."""
        return None if self.light else self._client

    def options(self, device: str) -> dict[str, Any]:
        """What to tell `fit` for a job that asks for `device`."""
        if self.light and self._sees_gpu and device == "auto":
            return {"device": "cpu"}
        if self.device.startswith("cuda") and device == self.device:
            return {"device": "cuda"}
        if device.startswith("cuda") and not self.client and not self._owns(device):
            raise DeviceError(f"This server has no worker on {device}. /readyz lists its devices.")
        return {"device": device, "client": self.client}

    def plan_options(self, device: str) -> dict[str, Any]:
        """The same for a dry run, which is planned as a main worker would plan it."""
        if self._sees_gpu and device != "cpu":
            # A main worker's GPU is warm, and the plan must not count its start.
            find_gpus()
        client = self._client or (self._connect() if self._scheduler else None)
        return {"device": device.partition(":")[0], "client": client}

    def name_of(self, device: str) -> str:
        """The server's name for a device: to this process, its GPU is cuda:0."""
        return self.device if device == "cuda:0" and self.device.startswith("cuda") else device

    def _owns(self, device: str) -> bool:
        return device == "cuda" and self.device.startswith("cuda")

    def _connect(self) -> Any:
        assert self._scheduler
        self._client = connect(self._scheduler, default=False)
        return self._client
