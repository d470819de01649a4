"""Gradient compressors. Each takes a tensor or a nest, and compresses each tensor by itself."""

from fedtf.compress.base import Compressor
from fedtf.compress.feedback import ErrorFeedback
from fedtf.compress.low_rank import PowerSGD
from fedtf.compress.message import Bundle, Message
from fedtf.compress.quantized import QSGD, Sign
from fedtf.compress.sparse import RandomK, TopK

__all__ = [
    "QSGD",
    "Bundle",
    "Compressor",
    "ErrorFeedback",
    "Message",
    "PowerSGD",
    "RandomK",
    "Sign",
    "TopK",
]
