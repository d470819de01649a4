"""A network trained wholly in a finite field, beside the same network in floats.

It has one hidden layer, no bias, a square activation and a squared loss, so that coded computing
could run it. On MNIST, and on VGG16's features of CIFAR-10:

    fedtf convert mnist --out out/mnist --clients 64 --partition stratified
    python examples/field_training.py out/mnist

    fedtf convert cifar10 --out out/cifar --clients 64 --partition stratified
    fedtf embed out/cifar --out out/features --normalize client_split --pool 7
    python examples/field_training.py out/features --divide 2 --step-bits 10 --memory 8GiB
"""

import argparse

import tensorflow as tf

import fedtf

cli = argparse.ArgumentParser(description=__doc__.splitlines()[0])
cli.add_argument("dataset")
cli.add_argument("--steps", type=int, default=2000)
cli.add_argument("--step-bits", type=int, default=7, help="the step is 2 to the minus this")
cli.add_argument("--divide", type=float, help="by this, for rows that are already normalised")
cli.add_argument("--memory", default="1GiB")
args = cli.parse_args()

BATCH_BITS, HIDDEN = 8, 128
field = fedtf.Field(prime=2**26 - 5, bits=8)


class Floats:
    """The field's operations on floats, so that one training step serves both."""

    matmul, mul, sub = map(staticmethod, (tf.matmul, tf.multiply, tf.subtract))
    encode = decode = staticmethod(tf.identity)

    def truncate(self, v, bits, seed):
        return v / 2 ** (bits - field.bits)


def train(numbers, quantize):
    normalize = (0, args.divide) if args.divide else "client_split"
    parser = fedtf.Parser(normalize=normalize, flatten=True, one_hot=True, quantize=quantize)
    data, test = (
        fedtf.load(args.dataset, split, parser, args.memory) for split in ("train", "test")
    )
    batches = data.chunks(2**BATCH_BITS, chunk_size=8, seed=0)

    def forward(x, first, second, step):
        # A product has twice the binary places, so each is truncated, with a seed of its own.
        z = numbers.truncate(numbers.matmul(x, first), field.bits, seed=(step, 0))
        hidden = numbers.truncate(numbers.mul(z, z), field.bits, seed=(step, 1))
        return (
            z,
            hidden,
            numbers.truncate(numbers.matmul(hidden, second), field.bits, seed=(step, 2)),
        )

    @tf.function
    def descend(first, second, x, y, step):
        z, hidden, outputs = forward(x, first, second, step)
        error = numbers.sub(outputs, y)
        back = numbers.matmul(error, second, transpose_b=True)
        back = numbers.truncate(back, field.bits, seed=(step, 3))
        back = numbers.truncate(numbers.mul(back, z), field.bits - 1, seed=(step, 4))  # 2·z·back
        # One truncation rescales the product, takes the batch's mean, and applies the step.
        bits = field.bits + BATCH_BITS + args.step_bits - 1
        gradients = [
            numbers.matmul(a, b, transpose_a=True) for a, b in ((x, back), (hidden, error))
        ]
        changes = [numbers.truncate(g, bits, seed=(step, 5 + n)) for n, g in enumerate(gradients)]
        return numbers.sub(first, changes[0]), numbers.sub(second, changes[1])

    inputs, classes = (spec.shape[1] for spec in batches.element_spec)
    weights = [
        numbers.encode(tf.random.stateless_uniform(shape, (0, n), -1, 1) / shape[0] ** 0.5)
        for n, shape in enumerate([(inputs, HIDDEN), (HIDDEN, classes)])
    ]
    for step, (x, y) in batches.take(args.steps).enumerate():
        weights = descend(*weights, x, y, step)
    outputs = ((numbers.decode(forward(x, *weights, -1)[2]), y) for x, y in test.batches(500))
    return sum(int(fedtf.count_correct(*pair)) for pair in outputs) / len(test)


print(f"field: test accuracy {train(field, field):.4f}", flush=True)
print(f"floats: test accuracy {train(Floats(), None):.4f}")
