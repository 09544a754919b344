"""Python nodes on a Dask cluster. Only the functions travel: scheduling, model calls and the store stay here."""

from agentnb.engine.cluster.coordinator import Cluster

__all__ = ["Cluster"]
