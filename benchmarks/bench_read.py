"""Streams from memory, against the quickest stock pipeline with the same output."""

import keras
import numpy as np
import tensorflow as tf

import fedtf
import generated
from harness import compare, race, report, scratch, source
from stock import AUTO, Stock, taking, taking_in_graph

folder = scratch()
sources = {name: source(name) for name in ("mnist", "fashion_mnist", "cifar10", "adult")}
sources["epsilon"] = generated.epsilon(folder / "rows", 20_000)
paths = {
    n: fedtf.convert(n, folder / n, source=s, clients=64) for n, s in sources.items() if s.exists()
}
field = fedtf.Field()


def standardised(name, then=lambda x: x):
    pooled, unit = (
        fedtf.load(paths[name])._supply.stored.manifest.pooled,
        Stock(paths[name]).schema.unit,
    )
    mean, gain = np.float32(pooled["mean"]) * unit, 1 / (np.float32(pooled["std"]) * unit)
    return Stock(paths[name], lambda values: then(tf.cast(values, tf.float32) * gain - mean * gain))


def load(name, **options):
    return fedtf.load(paths[name], parser=fedtf.Parser(**{"normalize": "dataset", **options}))


def streams(work, data, stock, batch, target=2, take=taking):
    steps = max(40, min(2000, 100_000 // batch))
    peers = {name: take(steps, form) for name, form in stock.streams(batch).items()}
    compare(
        work, take(steps, data.stream(batch, seed=0)), peers, target=target, per=steps, repeats=3
    )


def quantized(x):
    whole = tf.cast(tf.round(x * 256), tf.int64)
    return tf.where(whole < 0, whole + field.prime, whole)


for name, target in (("mnist", 3), ("cifar10", 2.5)):
    streams(f"`stream(256)`, {name}", load(name), standardised(name), 256, target)
    ours, per_row = taking(100, load(name).stream(256, seed=0)), standardised(name).per_row(256)
    peers = {"stock, parsing each row": taking(100, per_row)}
    compare(f"`stream(256)`, {name}", ours, peers, target=15, per=100, repeats=3)
    streams(
        f"`stream(256)`, {name}, quantized",
        load(name, quantize=field),
        standardised(name, quantized),
        256,
        3,
    )

for name in {"fashion_mnist", "adult", "epsilon"} & set(paths):
    for batch in (10, 32, 4096):
        streams(f"`stream({batch})`, {name}", load(name), standardised(name), batch)
streams(
    "`stream(256)` in `tf.function`",
    load("mnist"),
    standardised("mnist"),
    256,
    take=taking_in_graph,
)
streams(
    '`normalize="client"`, cifar10',
    load("cifar10", normalize="client"),
    standardised("cifar10"),
    256,
)
streams(
    "`expand_categories`, adult",
    load("adult", expand_categories=True),
    standardised("adult", lambda x: tf.pad(x, [(0, 0), (0, 91)])),
    256,
)
options = {"flatten": True, "one_hot": True, "ids": True, "dtype": "float16"}
streams(
    "`flatten`, `one_hot`, `ids`, `dtype`",
    load("mnist", **options),
    standardised("mnist", lambda x: tf.cast(x, "float16")),
    256,
)

mnist, stock = load("mnist"), standardised("mnist")
records = tf.data.TFRecordDataset(stock.files)
stock_batches, our_batches = records.batch(256).map(stock.whole, AUTO).cache(), mnist.batches(256)
compare(
    "`batches(256)`, one pass",
    lambda: sum(1 for _ in our_batches),
    {"stock, caching batches": lambda: sum(1 for _ in stock_batches)},
)
peers = {name: taking(400, form) for name, form in stock.streams(256).items()}
compare("`chunks(256, 8)`", taking(400, mnist.chunks(256, 8, seed=0)), peers, per=400, repeats=3)
compare(
    "`load` to the first batch",
    lambda: next(iter(load("mnist").stream(256, seed=0))),
    {
        "stock, filling its buffer": lambda: next(
            iter(records.shuffle(60_000).batch(256).map(stock.whole))
        )
    },
)
compare(
    "a new client's first batch",
    lambda: [next(iter(mnist.client(n).stream(32, seed=0))) for n in range(10)],
    {
        "stock": lambda: [
            next(iter(tf.data.TFRecordDataset(f).shuffle(1000).batch(32).map(stock.whole)))
            for f in stock.files[:10]
        ]
    },
    per=10,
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

fits = {}
for name, dataset in {"fedtf": mnist.stream(256, seed=0), **stock.streams(256)}.items():
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(10)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True), steps_per_execution=50)
    fits[name] = lambda m=model, d=dataset: m.fit(d, steps_per_epoch=1000, verbose=0, shuffle=False)
compare("Keras's `fit`, a linear model", fits.pop("fedtf"), fits, target=None, per=1000, repeats=2)

batch, copy = np.ones((2, 256, 3072), np.float32)
times = race(
    {
        "fedtf": taking(200, load("cifar10").stream(256, seed=0)),
        "copy": lambda: [np.copyto(copy, batch) for _ in range(200)],
    }
)
report(
    "`stream(256)`, cifar10",
    times["fedtf"] / 200,
    "the limit: copying one batch",
    times["copy"] / 200,
    None,
)
