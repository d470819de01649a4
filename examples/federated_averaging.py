"""Federated averaging of the 2NN of McMahan et al. (2017), until it reaches an accuracy.

fedtf convert mnist --out out/mnist --clients 100 --partition shards:per_client=2
python examples/federated_averaging.py out/mnist
"""

import argparse
from itertools import pairwise

import tensorflow as tf

import fedtf

cli = argparse.ArgumentParser(description=__doc__.splitlines()[0])
cli.add_argument("dataset")
cli.add_argument("--rounds", type=int, default=2000)
cli.add_argument("--cohort", type=int, default=10)
cli.add_argument("--step", type=float, default=0.1)
cli.add_argument("--target", type=float, default=0.97)
cli.add_argument("--seed", type=int, default=0)
args = cli.parse_args()

is_table = fedtf.load(args.dataset).column_names is not None
parser = fedtf.Parser(normalize="dataset" if is_table else "unit", flatten=True)
train, test = (fedtf.load(args.dataset, split, parser) for split in ("train", "test"))
if not train.class_names:
    cli.error("this model needs a dataset whose labels are classes")
rounds = train.rounds(args.cohort, batch_size=10, local_epochs=1, seed=args.seed)
test_batches = test.batches(2000)

model = []
widths = [rounds.element_spec.x.shape[-1], 200, 200, len(train.class_names)]
for layer, shape in enumerate(pairwise(widths)):
    bound = (6 / sum(shape)) ** 0.5
    kernel = tf.random.stateless_uniform(shape, (args.seed, layer), -bound, bound)
    model += [kernel, tf.zeros([1, shape[1]])]


def logits(model, x):
    for layer in range(0, len(model), 2):
        x = (tf.nn.relu(x) if layer else x) @ model[layer] + model[layer + 1]
    return x


@tf.function(reduce_retracing=True)
def federated_round(model, cohort):
    """The whole cohort trains at once: each weight has a first axis of clients."""
    local = [tf.stack([weight] * args.cohort) for weight in model]
    for step in tf.range(tf.shape(cohort.x)[1]):
        mask = tf.cast(cohort.mask[:, step], tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(local)
            outputs = logits(local, cohort.x[:, step])
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(cohort.y[:, step], outputs)
            loss = losses * tf.math.divide_no_nan(args.step * mask, tf.reduce_sum(mask, 1)[:, None])
        local = [weight - change for weight, change in zip(local, tape.gradient(loss, local))]
    shares = tf.cast(cohort.sizes / tf.reduce_sum(cohort.sizes), tf.float32)
    return [tf.tensordot(shares, weight, 1) for weight in local]


for number, cohort in enumerate(rounds.take(args.rounds), 1):
    model = federated_round(model, cohort)
    right = sum(int(fedtf.count_correct(logits(model, x), y)) for x, y in test_batches)
    is_done = right >= args.target * len(test) or number == args.rounds
    if is_done or number % 20 == 0:
        print(f"round {number}: test accuracy {right / len(test):.4f}", flush=True)
    if is_done:
        break
