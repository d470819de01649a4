"""Who talks to whom: graphs, mixing matrices and gossip."""

from fedtf.topology.graphs import (
    complete,
    erdos_renyi,
    exponential,
    from_edges,
    regular,
    ring,
    star,
    torus,
)
from fedtf.topology.mixing import gossip, mixing_matrix, spectral_gap

__all__ = [
    "complete",
    "erdos_renyi",
    "exponential",
    "from_edges",
    "gossip",
    "mixing_matrix",
    "regular",
    "ring",
    "spectral_gap",
    "star",
    "torus",
]
