"""Streams from memory, against the quickest stock pipeline with the same output."""

import keras
import numpy as np
import tensorflow as tf

import fedtf
import generated
from fedtf.records.dataset import StoredDataset
from harness import compare, scratch, source
from stock import AUTO, Stock, taking, taking_in_graph

folder = scratch()
sources = {name: source(name) for name in ("mnist", "fashion_mnist", "cifar10", "adult")}
sources["epsilon"] = generated.epsilon(folder / "rows", 20_000)
paths = {
    name: fedtf.convert(name, folder / name, source=files, clients=64)
    for name, files in sources.items()
    if files.exists()
}
paths["one client"] = fedtf.convert("mnist", folder / "one", source=sources["mnist"], clients=1)
short_rows = generated.short_rows(folder / "short.csv", 500_000)
paths["100,000 clients"] = fedtf.convert("csv", folder / "many", source=short_rows, clients=100_000)
field = fedtf.Field()


def standardised(name, then=lambda x: x):
    """Stock, with the dataset's statistics. Any other normalisation would cost it no less."""
    stored = StoredDataset(paths[name])
    mean, std = (
        np.float32(stored.manifest.pooled[n]) * stored.schema.unit for n in ("mean", "std")
    )
    gain = 1 / std
    return Stock(paths[name], lambda values: then(tf.cast(values, tf.float32) * gain - mean * gain))


def load(name, **options):
    return fedtf.load(paths[name], parser=fedtf.Parser(**{"normalize": "dataset", **options}))


def copying(dataset, steps):
    batch = next(iter(dataset))[0].numpy()
    copy = batch.copy()
    return "copying x", lambda: [np.copyto(copy, batch) for _ in range(steps)]


def streams(work, name, batch=256, target=2, then=lambda x: x, take=taking, **options):
    steps, ours = max(40, min(2000, 100_000 // batch)), load(name, **options).stream(batch, seed=0)
    forms = standardised(name, then).streams(batch)
    peers = {form: take(steps, dataset) for form, dataset in forms.items()}
    limit = copying(ours, steps) if batch >= 256 else None
    compare(work, take(steps, ours), peers, target=target, limit=limit, per=steps)


def fixed_point(x):
    return tf.cast(tf.math.rint(x * 256), tf.int64)


def in_field(x):
    whole = fixed_point(x)
    return tf.where(whole < 0, whole + field.prime, whole)


for name, target in (("mnist", 3), ("cifar10", 2.5)):
    streams(f"`stream(256)`, {name}", name, target=target)
    ours, per_row = taking(100, load(name).stream(256, seed=0)), standardised(name).per_row(256)
    peers = {"stock, parsing each row": taking(100, per_row)}
    compare(f"`stream(256)`, {name}", ours, peers, target=15, per=100, repeats=3)
    streams(f"`stream(256)`, {name}, quantized", name, target=3, then=in_field, quantize=field)

for name in ("fashion_mnist", "adult", "epsilon"):
    for batch in (10, 32, 4096) if name in paths else ():
        streams(f"`stream({batch})`, {name}", name, batch)
streams("`stream(32)`, mnist of one client", "one client", 32)
streams("`stream(32)`, 100,000 clients", "100,000 clients", 32)
streams("`stream(32).take(n)`, mnist", "mnist", 32, take=lambda n, d: taking(n, d.take(10**9)))
streams("`stream(256)` in `tf.function`", "mnist", take=taking_in_graph)
for normalize in (None, "unit", "symmetric", (0.5, 0.25), "client", "client_split"):
    streams(f"`normalize={normalize!r}`, cifar10", "cifar10", normalize=normalize)
streams("`FixedPoint`, mnist", "mnist", then=fixed_point, quantize=fedtf.FixedPoint())
streams(
    "`expand_categories`, adult",
    "adult",
    then=lambda x: tf.pad(x, [(0, 0), (0, 91)]),
    expand_categories=True,
)
options = {"flatten": True, "one_hot": True, "ids": True, "dtype": "float16"}
streams(
    "`flatten`, `one_hot`, `ids`, `dtype`", "mnist", then=lambda x: tf.cast(x, "float16"), **options
)

mnist, stock = load("mnist"), standardised("mnist")
records = tf.data.TFRecordDataset(stock.files)


def passing(dataset):
    return lambda: sum(1 for _ in dataset)


def casting(batch):
    x = np.empty((batch, 784), np.float32)
    for start in range(0, len(stored) - batch, batch):
        np.copyto(x, stored[start : start + batch])


stored = np.ones((60_000, 784), np.uint8)
for batch in (32, 256):
    ours, parsed = mnist.batches(batch), records.batch(batch).map(stock.whole, AUTO)
    compare(
        f"`batches({batch})`, a pass over mnist",
        passing(ours),
        {"stock, caching finished batches": passing(parsed.cache())},
        limit=("casting the pixels", lambda batch=batch: casting(batch)),
    )
compare(
    "`batches(256).cache()`, a pass over mnist",
    passing(ours.cache()),
    {"stock, caching finished batches": passing(parsed.cache())},
)
compare(
    "`load` and a first pass",
    lambda: passing(load("mnist").batches(256))(),
    {"stock": lambda: passing(records.batch(256).map(stock.whole, AUTO).prefetch(AUTO))()},
)
peers = {name: taking(400, form) for name, form in stock.streams(256).items()}
compare("`chunks(256, 8)`", taking(400, mnist.chunks(256, 8, seed=0)), peers, per=400)


def first_batch(records, rows, batch):
    return next(iter(records.shuffle(rows).batch(batch).map(stock.whole)))


compare(
    "`load` to the first batch",
    lambda: next(iter(load("mnist").stream(256, seed=0))),
    {"stock, filling its buffer": lambda: first_batch(records, 60_000, 256)},
)
compare(
    "a new `client`'s first batch",
    lambda: [next(iter(mnist.client(n).stream(32, seed=0))) for n in range(10)],
    {
        "stock": lambda: [
            first_batch(tf.data.TFRecordDataset(f), 1000, 32) for f in stock.files[:10]
        ]
    },
    per=10,
)


def scanned(feature, files):
    spec = {feature: tf.io.FixedLenFeature([], tf.int64)}
    batches = tf.data.TFRecordDataset(files).batch(4096)
    return np.concatenate([tf.io.parse_example(batch, spec)[feature] for batch in batches])


compare(
    "`load`, `shard` and `label_counts`",
    lambda: load("mnist").shard(1, 3, by="rows").label_counts,
    {"stock, parsing the labels": lambda: np.bincount(scanned("label", stock.files[21:43]))},
)
compare(
    "`load` and `source_rows`",
    lambda: load("mnist").source_rows,
    {"stock, parsing them": lambda: scanned("row", stock.files)},
)
pixels, preprocessor = tf.ones([256, 32, 32, 3], tf.uint8), load("cifar10").preprocessor()
layer = keras.layers.Normalization(mean=[125.0] * 3, variance=[3900.0] * 3)
peers = {"Keras's `Normalization`": layer, "the same in `tf.function`": tf.function(layer)}
compare(
    "`preprocessor` on 256 cifar10 images",
    lambda: [preprocessor(pixels) is None for _ in range(50)],
    {name: lambda f=f: [f(pixels) is None for _ in range(50)] for name, f in peers.items()},
    per=50,
)

cifar = standardised("cifar10")
for rotate in (0, 15):
    layers = [
        keras.layers.ZeroPadding2D(4),
        keras.layers.RandomCrop(32, 32),
        keras.layers.RandomFlip("horizontal"),
    ]
    layers += [keras.layers.RandomRotation(rotate / 360, "constant", "nearest")] * bool(rotate)
    by_keras = keras.layers.Pipeline(layers)

    def by_row(image, label):
        image = tf.image.random_crop(tf.pad(image, [(4, 4), (4, 4), (0, 0)]), (32, 32, 3))
        return tf.image.random_flip_left_right(image), label

    rows = (
        tf.data.TFRecordDataset(cifar.files)
        .batch(1024)
        .map(cifar.parse)
        .unbatch()
        .cache()
        .shuffle(cifar.rows)
        .repeat()
    )
    forms = {
        "Keras's layers": rows.batch(256).map(
            lambda x, y, f=by_keras: (f(x, training=True), y), AUTO
        )
    }
    if not rotate:
        forms["`tf.image` on each row"] = rows.map(by_row, AUTO).batch(256)
    peers = {
        name: taking(40, form.map(cifar.finish, AUTO).prefetch(AUTO))
        for name, form in forms.items()
    }
    ours = load("cifar10", augment=fedtf.Augment(4, True, rotate)).stream(256, seed=0)
    compare(f"`Augment(4, True, {rotate})`, cifar10", taking(40, ours), peers, per=40, repeats=3)

fits, stream = {}, mnist.stream(256, seed=0)
idle = tf.data.Dataset.from_tensors(next(iter(stream))).repeat()
for name, dataset in {"fedtf": stream, "idle": idle, **stock.streams(256)}.items():
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(10)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True), steps_per_execution=50)
    fits[name] = lambda m=model, d=dataset: m.fit(d, steps_per_epoch=1000, verbose=0, shuffle=False)
ours, limit = fits.pop("fedtf"), ("one batch, repeated", fits.pop("idle"))
compare("a step of Keras's `fit`, a linear model", ours, fits, limit=limit, per=1000, repeats=2)
