"""Every source, by name. A source is a function from a `Request` to a `Source`."""

from collections.abc import Callable
from typing import NamedTuple

from fedtf.pipelines.sources import converted, csv, libsvm, named, npz, tfds
from fedtf.pipelines.sources.base import Request, Source


class Kind(NamedTuple):
    open: Callable[[Request], Source]
    # The options for values that it takes, beside --dtype, --missing and --na.
    takes: tuple[str, ...] = ()


SOURCES = {
    "mnist": Kind(named.mnist),
    "fashion_mnist": Kind(named.fashion_mnist),
    "cifar10": Kind(named.cifar10),
    "cifar100": Kind(named.cifar100, ("label",)),
    "svhn": Kind(named.svhn),
    "adult": Kind(named.adult_census),
    "epsilon": Kind(named.epsilon),
    "digits": Kind(named.digits),
    "csv": Kind(csv.csv, ("label", "task", "drop", "categorical", "decimal", "letter_case")),
    "libsvm": Kind(libsvm.libsvm, ("task",)),
    "npz": Kind(npz.npz, ("label", "task")),
    "fedtf": Kind(converted.converted),
    "tfds:NAME": Kind(tfds.tfds, ("label", "task")),
}

# `cifar10deau` is short for `cifar10 --classes deer,automobile`.
_PAIRS = "deau hotr detr hoau deca hodo dedo hoca auca trdo audo trca deho autr cado"
CIFAR10_PAIRS = {
    f"cifar10{pair}": tuple(c for c in named.CIFAR10_CLASSES if c[:2] in (pair[:2], pair[2:]))
    for pair in _PAIRS.split()
}
