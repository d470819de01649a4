"""VGG16, from host memory to host memory, on whichever device there is.

On a GPU it is compared with PyTorch, which must then be installed. It needs no TensorFlow there:
KERAS_BACKEND=jax python benchmarks/bench_embed.py
"""

import os
import subprocess
import sys
from functools import partial

# On, as `fedtf embed` has it, and then off, as it is in Python on many processors. The peer too.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras
import numpy as np

import fedtf
from fedtf.embedding.engine import engine_for
from fedtf.embedding.weights import WIDTHS
from harness import compare

ONEDNN = os.environ["TF_ENABLE_ONEDNN_OPTS"] == "1"
SETTING = "with oneDNN" if ONEDNN else "without oneDNN"


def embedding(engine, images):
    size = engine.batch_size((images,), len(images), None)
    return lambda: list(engine.run_over(images, size))


def multiplying(count, size):
    """The multiplications, with Winograd's form from the third layer on, as one quick product."""
    halvings, products = (0, 0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4), 0
    for halved, into, out in zip(halvings, (3, *WIDTHS), WIDTHS):
        products += (size >> halved) ** 2 * (36 / 16 if halved else 9) * into * out
    square = keras.random.normal((2048, 2048))
    calls = round(count * products / 2048**3)
    return lambda: [np.asarray(keras.ops.matmul(square, square)[0]) for _ in range(calls)]


def by_pytorch(images, half, tuned):
    import torch
    from torch import nn

    torch.backends.cudnn.benchmark = tuned
    layers = []
    for layer, pair in enumerate(zip((3, *WIDTHS), WIDTHS)):
        layers += [
            nn.Conv2d(*pair, 3, padding=1),
            nn.ReLU(),
            *[nn.MaxPool2d(2)] * (layer in (1, 3, 6, 9, 12)),
        ]
    dtype, size = torch.float16 if half else torch.float32, 4096 if tuned else 256
    net, pixels = nn.Sequential(*layers).to("cuda", dtype).eval(), torch.from_numpy(images)
    features = torch.empty(len(images), 512, pin_memory=tuned)

    def forward(x):
        return net(((x.permute(0, 3, 1, 2).float() - 120) / 58).to(dtype)).flatten(1).float()

    if tuned:
        net.to(memory_format=torch.channels_last)
        forward, pixels = torch.compile(forward), pixels.pin_memory()

    @torch.inference_mode()
    def work():
        for x, out in zip(pixels.split(size), features.split(size)):
            out.copy_(forward(x.to("cuda", non_blocking=tuned)), non_blocking=tuned)
        torch.cuda.synchronize()

    return work


def random_images(count, size):
    return np.random.default_rng(0).integers(256, size=(count, size, size, 3), dtype=np.uint8)


def by_keras(images, batch_sizes):
    stock = keras.applications.VGG16(include_top=False, weights=None, input_shape=images.shape[1:])
    return {
        f"Keras's `predict`, batches of {size}": partial(stock.predict, images, size, 0)
        for size in batch_sizes
    }


def on_cpu(model):
    for size, count, batch_sizes in ((32, 1024, (64, 256, 1024)), (224, 22, (2, 11))):
        images = random_images(count, size)
        with engine_for(model, (size, size), None, 1) as engine:
            compare(
                f"an image of {size}×{size}, {SETTING}",
                embedding(engine, images),
                by_keras(images, batch_sizes),
                limit=("its products, as one `matmul`", multiplying(count, size)),
                repeats=3,
                per=count,
            )
    images = random_images(4096, 32)
    work, ours = f"`VGG16().predict` of 4,096, {SETTING}", partial(model.predict, images, verbose=0)
    compare(work, ours, by_keras(images, [256]), repeats=2, per=len(images))
    if ONEDNN:
        images = images[:1024]
        ours = partial(keras.Sequential([model]).predict, images, 256, 0)
        compare("`VGG16()` as a layer", ours, by_keras(images, [256]), repeats=2, per=len(images))
        without = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"}
        subprocess.run([sys.executable, __file__], env=without, check=True)


def on_gpu(images):
    # PyTorch's float32 convolutions are TensorFloat-32 by default.
    for precision in ("tensorfloat32", "float16"):
        with engine_for(fedtf.VGG16("random", precision), (32, 32), None, 1) as engine:
            work, ours = f"an image on {engine.device}, {precision}", embedding(engine, images)
            plain = by_pytorch(images, False, False)
            compare(work, ours, {"plain PyTorch": plain}, target=10, per=len(images))
            tuned = by_pytorch(images, precision == "float16", True)
            compare(work, ours, {"tuned PyTorch": tuned}, target=1, per=len(images))


model = fedtf.VGG16("random")
with engine_for(model, (32, 32), None, 1) as engine:
    device = engine.device
if device == "CPU":
    on_cpu(model)
else:
    on_gpu(random_images(30 * 4096, 32))
