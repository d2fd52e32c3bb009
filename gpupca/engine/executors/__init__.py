"""Where the tasks of a pass run: on this process's threads, or on a cluster."""

from gpupca.engine.executors.cluster import Cluster, find_cluster
from gpupca.engine.executors.local import LocalExecutor
from gpupca.engine.executors.work import Executor, Pass

__all__ = ["Cluster", "Executor", "LocalExecutor", "Pass", "find_cluster"]
