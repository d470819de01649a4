"""The main job from end to end, on data that needs no download."""

import tensorflow as tf

import fedtf
from fedtf.records.dataset import StoredDataset
from fedtf.records.inspection.overview import dataset_lines

_ROUNDS, _COHORT, _STEP = 30, 5, 0.1


def demo(out: str) -> None:
    _convert(out)
    _stream(out)
    _train(out)


def _convert(out: str) -> None:
    print("1. Convert scikit-learn's digits with Beam, into 10 clients with skewed labels.\n")
    fedtf.convert("digits", out, clients=10, partition="dirichlet:alpha=0.3")
    print("\n".join(dataset_lines(StoredDataset(out))), flush=True)


def _stream(out: str) -> None:
    field = fedtf.Field()
    print(f"\n2. Stream batches to 4 devices, quantized into {field}.\n", flush=True)
    parser = fedtf.Parser(normalize="client", flatten=True, quantize=field)
    data = fedtf.load(out, parser=parser)
    for device, stream in enumerate(data.per_device(64, devices=4, seed=0)):
        x, _ = next(iter(stream))
        clients = data.shard(device, 4).client_ids.tolist()
        print(
            f"  device {device}: clients {clients}, x {x.shape} from {x[0, 1:4].numpy().tolist()}"
        )


def _train(out: str) -> None:
    print(f"\n3. Train a linear model by federated averaging, {_COHORT} clients a round.\n")
    parser = fedtf.Parser(normalize="dataset", flatten=True, one_hot=True)
    test = fedtf.load(out, "test", parser)
    rounds = fedtf.load(out, parser=parser).rounds(_COHORT, batch_size=16, seed=0)

    @tf.function(input_signature=[tf.TensorSpec([64, 10]), rounds.element_spec])
    def average(weights: tf.Tensor, cohort: fedtf.Round) -> tf.Tensor:
        local = tf.stack([weights] * _COHORT)
        for step in tf.range(tf.shape(cohort.x)[1]):
            x, mask = cohort.x[:, step], tf.cast(cohort.mask[:, step, :, None], tf.float32)
            errors = (tf.nn.softmax(x @ local) - cohort.y[:, step]) * mask
            rows = tf.maximum(tf.reduce_sum(mask, 1, keepdims=True), 1)
            local -= _STEP * tf.matmul(x, errors, transpose_a=True) / rows
        return tf.tensordot(
            tf.cast(cohort.sizes / tf.reduce_sum(cohort.sizes), tf.float32), local, 1
        )

    weights = tf.zeros([64, 10])
    for number, cohort in enumerate(rounds.take(_ROUNDS), 1):
        weights = average(weights, cohort)
        if number in (1, 10, 20, _ROUNDS):
            right = sum(int(fedtf.count_correct(x @ weights, y)) for x, y in test.batches(512))
            print(f"  round {number:>2}: test accuracy {right / len(test):.1%}")
