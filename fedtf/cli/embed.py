import argparse
import os

from fedtf.quiet import import_quietly

EXAMPLES = """\
  fedtf embed out/cifar --out out/features
  fedtf embed out/cifar --out out/features --normalize client_split --pool 7
  KERAS_BACKEND=jax fedtf embed out/cifar --out out/features --precision half

A GPU is used if there is one."""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", metavar="DIR", help="a dataset of images")
    add("--out", required=True, metavar="DIR", help="the folder to write")
    add(
        "--weights",
        metavar="NAME|FILE",
        help="timm/vgg16.tv_in1k (the default), timm/vgg16_bn.tv_in1k, imagenet (Keras's), random, "
        "or a .safetensors or .h5 file",
    )
    add("--precision", choices=["float32", "tensorfloat32", "half", "float16", "bfloat16"])
    add(
        "--normalize",
        choices=["client", "client_split"],
        help="standardise each client's channels, in place of the weights' own preprocessing",
    )
    add("--size", type=int, metavar="N", help="resize to N×N first (default: at least 32×32)")
    add("--pool", type=int, default=1, metavar="N", help="512×N×N features (default: 1)")
    add("--batch-size", type=int, metavar="N", help="default: by the image size and the device")
    add("--overwrite", action="store_true", help="replace a fedtf dataset at --out")


def run(arguments: argparse.Namespace) -> None:
    # Quicker on any recent processor, though TensorFlow turns it on only for some.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    import_quietly("keras")
    from fedtf.embedding.embed import embed

    given = {"weights": arguments.weights, "precision": arguments.precision}
    model = {name: value for name, value in given.items() if value}
    names = ("normalize", "size", "pool", "batch_size", "overwrite")
    options = {name: getattr(arguments, name) for name in names}
    print(embed(arguments.dataset, arguments.out, model, **options))
