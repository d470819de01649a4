"""The published datasets: what each holds, and the forms in which its files are found."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from posixpath import dirname
from typing import Any

import numpy as np

from fedtf.errors import FedtfError, unknown
from fedtf.pipelines.sources import adult, images, lupa, npz, tfds
from fedtf.pipelines.sources.base import (
    TRIAL_ROWS,
    Block,
    Part,
    Request,
    Source,
    numbered_classes,
    row_places,
)
from fedtf.pipelines.sources.files import SourceFile, matching
from fedtf.pipelines.sources.libsvm import Libsvm
from fedtf.pipelines.sources.published import Published, Search
from fedtf.pipelines.sources.text import TextFile
from fedtf.records.schema import SPLITS


def _idx(search: Search) -> Source | None:
    def part(split: str, pixels: SourceFile) -> Part:
        prefix = pixels.basename.partition("-")[0]
        labels = search.one(rf"{prefix}-labels[-.]idx1-ubyte")
        if labels is None:
            raise FedtfError(f"{pixels} needs {prefix}-labels-idx1-ubyte.gz beside it.")
        return Part(split, partial(images.read_idx, pixels, search.request.files.use(labels)))

    name = "-images[-.]idx3-ubyte"
    return search.parts(part, train=f"train{name}", test=f"t10k{name}")


def _keras_npz(search: Search) -> Source | None:
    file = search.one(r"(fashion.)?mnist\.npz")
    return npz.npz_source(search.request, file) if file else None


def _prepared_by_tfds(search: Search) -> Source | None:
    name = {"svhn": "svhn_cropped"}.get(search.request.name, search.request.name)
    found = [f for f in search.listing if re.search(rf"\b{name}/[\d.]+/dataset_info.json$", f.url)]
    request = search.request
    if request.values.label == "coarse":
        request = replace(request, values=replace(request.values, label="coarse_label"))
    elif request.values.label:
        request = replace(request, values=replace(request.values, label=None))
    return tfds.prepared(request, found[-1].url.rpartition("/")[0]) if found else None


def _lupa(search: Search) -> Source | None:
    return search.parts(
        lambda split, file: Part(split, partial(lupa.read, file, search.schema)),
        **{split: rf"{split}\.tfrecords" for split in SPLITS},
    )


def _cifar10(suffix: str, reader: Callable[[SourceFile], Any], search: Search) -> Source | None:
    batches = {n: search.one(f"data_batch_{n}{suffix}") for n in range(1, 6)}
    absent = [n for n, file in batches.items() if file is None]
    # The first batch alone is an excerpt. Any other gap would lose rows in silence.
    if absent and len(absent) < 5 and absent != [2, 3, 4, 5]:
        present = next(file for file in batches.values() if file)
        raise FedtfError(f"data_batch_{absent[0]} is missing beside {present}.")
    files = [("train", file) for file in batches.values()]
    files.append(("test", search.one(f"test_batch{suffix}")))
    parts = [Part(split, reader(search.request.files.use(file))) for split, file in files if file]
    return Source(parts=parts) if parts else None


def _cifar100(search: Search) -> Source | None:
    level = search.request.values.label or "fine"
    if level not in ("coarse", "fine"):
        raise unknown("--label of cifar100:", level, ("fine", "coarse"))
    binary = search.parts(
        lambda split, file: Part(
            split, partial(images.read_cifar_binary, file, 2, int(level == "fine"))
        ),
        train=r"train\.bin",
        test=r"test\.bin",
    )
    source = binary or search.parts(
        lambda split, file: Part(split, partial(images.read_cifar_pickle, file, f"{level}_labels")),
        train="train",
        test="test",
    )
    names = numbered_classes(100 if level == "fine" else 20)
    if listed := search.one(rf"{level}_label_names\.txt"):
        names = tuple(TextFile.open(listed).head.split())
    elif source and (meta := search.one("meta")):
        names = tuple(map(images.as_text, images.unpickle(meta).get(f"{level}_label_names", names)))
    return source and replace(source, schema={"class_names": names})


def _svhn(search: Search) -> Source | None:
    source = search.parts(_svhn_part, train=r"train_32x32\.mat", test=r"test_32x32\.mat")
    extra = search.one(r"extra_32x32\.mat")
    return source and replace(source, notes=(f"Did not read {extra.basename}.",) if extra else ())


def _svhn_part(split: str, file: SourceFile) -> Part:
    return Part(split, partial(images.read_svhn, file))


def _adult(search: Search) -> Source | None:
    def named(words: str) -> str:
        return rf"adult[._-]({words})(\.(csv|txt))?|({words})\.csv"

    train = search.one(rf"adult[._-]data(\.(csv|txt))?|{named('train')}")
    files = {"train": train or search.one(r"adult(\.(csv|txt))?")}
    # Elsewhere, or beside the publisher's file, a validation file was cut from the training rows.
    if train and matching([train], "train") and not search.request.test_location:
        beside = [file for file in search.listing if dirname(file.name) == dirname(train.name)]
        files["validation"] = replace(search, listing=beside).one(named("val|valid|validation"))
    return search.parts_of(adult.part, files | {"test": search.one(named("test"))})


def _epsilon(search: Search) -> Source | None:
    return search.parts(_epsilon_part, train="epsilon_normalized", test=r"epsilon_normalized\.t")


def _epsilon_part(split: str, file: SourceFile) -> Part:
    (part,) = Libsvm(width=2000).parts([(split, TextFile.open(file))])
    return part


def digits(request: Request) -> Source:
    """scikit-learn's copy of the optical digits (Alpaydin and Kaynak, 1998)."""
    if request.location or request.test_location:
        raise FedtfError("digits comes with scikit-learn, and takes no --source.")
    return Source(
        parts=[Part(split, partial(_read_digits, split)) for split in ("train", "test")],
        schema=_pictures((8, 8, 1), numbered_classes(10)),
    )


def _read_digits(split: str, _: int) -> Iterator[Block]:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    rows = (np.arange(len(y)) % 5 == 4) == (split == "test")
    yield Block(np.rint(x[rows] * 255 / 16).astype(np.uint8), y[rows], row_places("digits", 0))


def _pictures(shape: tuple[int, ...], class_names: tuple[str, ...] | None) -> dict[str, Any]:
    return {"shape": shape, "dtype": "uint8"} | (
        {"class_names": class_names} if class_names else {}
    )


_FASHION = "fashion|(?<![a-z])f[-_]?mnist"
_OTHER_MNISTS = "([ekq]|not.?|med|kuzushiji.?)mnist|mnist_corrupted"
_IDX_FORMS = (_idx, _keras_npz, _lupa, _prepared_by_tfds)
_CLOTHES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
CIFAR10_CLASSES = tuple("airplane automobile bird cat deer dog frog horse ship truck".split())

mnist = Published(
    schema=_pictures((28, 28, 1), numbered_classes(10)),
    forms=_IDX_FORMS,
    own="mnist",
    foreign=f"{_FASHION}|{_OTHER_MNISTS}",
    lookalike=("fashion_mnist", [9, 0, 0, 3, 0, 2, 7, 2, 5, 5, 0, 9]),
)
fashion_mnist = Published(
    schema=_pictures((28, 28, 1), tuple(_CLOTHES.split(","))),
    forms=_IDX_FORMS,
    own=_FASHION,
    foreign=f"(^|/)mnist(?!.?fashion)|{_OTHER_MNISTS}",
    lookalike=("mnist", [5, 0, 4, 1, 9, 2, 1, 3, 1, 4, 3, 5]),
)
cifar10 = Published(
    schema=_pictures(images.CIFAR_SHAPE, CIFAR10_CLASSES),
    forms=(
        partial(_cifar10, r"\.bin", lambda file: partial(images.read_cifar_binary, file, 1, 0)),
        partial(_cifar10, "", lambda file: partial(images.read_cifar_pickle, file, "labels")),
        _prepared_by_tfds,
    ),
    own=r"cifar.?10(?!0)",
    foreign=r"cifar.?100",
)
cifar100 = Published(
    schema=_pictures(images.CIFAR_SHAPE, None),
    forms=(_cifar100, _prepared_by_tfds),
    own=r"cifar.?100",
)
svhn = Published(
    schema=_pictures(images.CIFAR_SHAPE, numbered_classes(10)),
    forms=(_svhn, _prepared_by_tfds),
    own="svhn",
    single=_svhn_part,
)
adult_census = Published(
    schema=adult.SCHEMA,
    forms=(_adult, _lupa),
    own="adult",
    single=adult.part,
    missing="drop",
    most_shared=TRIAL_ROWS,  # The usual adult.csv has the rows of both splits.
)
epsilon = Published(
    schema={
        "shape": (2000,),
        "dtype": "float64",
        "class_names": ("-1", "1"),
        "values_key": "feature",
        "float_classes": True,
    },
    forms=(_epsilon, _lupa),
    own="epsilon",
    single=_epsilon_part,
)
