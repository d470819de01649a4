"""Large sources, made by repeating a few megabytes of random rows."""

import bz2
import os

import numpy as np


def _repeated(path, text, times, header=b""):
    with open(path, "wb") as file:
        file.write(header)
        for _ in range(times):
            file.write(text)
    os.sync()  # Or the first contender would wait for its source to reach the disk.
    return path


def epsilon(path, rows, packed=False):
    """In Epsilon's format: 2,000 values a row, 30 KB of text."""
    rng = np.random.default_rng(0)
    lines = (
        f"{rng.choice([-1, 1])} " + " ".join(f"{n}:{v:.6g}" for n, v in enumerate(row, 1)) + "\n"
        for row in rng.normal(0, 0.022, (500, 2000))
    )
    text = "".join(lines).encode()
    return _repeated(path, bz2.compress(text) if packed else text, rows // 500)


def table(path, size, numbers, texts):
    """A CSV file of about `size` bytes."""
    rng, rows = np.random.default_rng(0), 400_000 // (numbers + texts)
    columns = [np.char.mod("%.6g", rng.normal(size=rows)) for _ in range(numbers)]
    columns += [np.char.mod("kind-%d", rng.integers(20, size=rows)) for _ in range(texts)]
    columns.append(np.char.mod("%d", rng.integers(10, size=rows)))
    text = "".join(",".join(row) + "\n" for row in zip(*columns)).encode()
    header = ",".join([*(f"c{n}" for n in range(numbers + texts)), "label\n"]).encode()
    return _repeated(path, text, max(1, round(size / len(text))), header)


def sites(folder, files, rows):
    """A CSV file for each site, cut from one table."""
    folder.mkdir()
    header, *lines = table(folder / "all", 1, 8, 6).read_text().splitlines(True)
    (folder / "all").unlink()
    for site in range(files):
        (folder / f"site-{site}.csv").write_text(header + "".join(lines[site : site + rows]))
    return folder


def short_rows(path, rows):
    rng = np.random.default_rng(0)
    text = "".join(",".join(map(str, row)) + "\n" for row in rng.integers(10, size=(100_000, 9)))
    return _repeated(path, text.encode(), rows // 100_000, b"a,b,c,d,e,f,g,h,label\n")


def tfds_images(folder, splits):
    """`{split: (pixels, labels)}` as TFDS prepares MNIST: a PNG in each record."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    folder.mkdir()
    shape = splits["train"][0].shape[1:]
    features = tfds.features.FeaturesDict(
        {
            "image": tfds.features.Image(shape=shape),
            "label": tfds.features.ClassLabel(num_classes=10),
        }
    )
    for split, rows in splits.items():
        with tf.io.TFRecordWriter(str(folder / f"mnist-{split}.tfrecord-00000-of-00001")) as file:
            for image, label in zip(*rows):
                file.write(features.serialize_example({"image": image, "label": label}))
    infos = [tfds.core.SplitInfo(name, [len(y)], 0) for name, (_, y) in splits.items()]
    tfds.folder_dataset.write_metadata(
        data_dir=folder,
        features=features,
        split_infos=infos,
        version="1.0.0",
        supervised_keys=("image", "label"),
    )
    return folder
