"""Real numbers as int64: plain fixed point, or elements of a finite field."""

from fedtf.quantize.field import Field
from fedtf.quantize.fixed_point import INVALID, FixedPoint, Quantizer

__all__ = ["INVALID", "Field", "FixedPoint", "Quantizer"]
