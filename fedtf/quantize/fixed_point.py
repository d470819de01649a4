"""Encoding, decoding and truncation, for any way of storing a signed integer."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fedtf.errors import FedtfError, whole_number
from fedtf.ops import randomness
from fedtf.ops.calls import is_op_by_op
from fedtf.ops.folds import all_of, is_long
from fedtf.ops.fused import fused
from fedtf.ops.nests import for_each, grouped, is_nest, packed_like
from fedtf.ops.randomness import Purpose, Seed
from fedtf.ops.shapes import shaped_like
from fedtf.ops.tensors import as_tensor, known, widened
from fedtf.ops.variants import has_earned

# What a failed operation gives under `jit_compile`, where XLA drops the error. Every operation
# passes it on, and it decodes to NaN.
INVALID = -(2**63)
# Rounding is quickest for results up to this.
QUICK_LIMIT = 2**51 - 1
_NO_FRACTION = np.float64(1.5 * 2**52)

# A kernel maps flat tensors to its results, and to whether each of them is valid.
Kernel = Callable[..., tuple[tf.Tensor, tf.Tensor]]


def integers(tensor: tf.Tensor) -> tf.Tensor:
    if tensor.dtype == tf.int64:
        return tensor
    if tensor.dtype == tf.uint64:
        raise FedtfError("Expected integers that fit an int64, and got uint64.")
    if tensor.dtype.is_integer or tensor.shape.num_elements() == 0:
        return tf.cast(tensor, tf.int64)
    raise FedtfError(f"Expected encoded integers, and got {tensor.dtype.name}. Encode them first.")


def _reals(tensor: tf.Tensor) -> tf.Tensor:
    if not (tensor.dtype.is_floating or tensor.dtype.is_integer) or tensor.dtype == tf.uint64:
        raise FedtfError(f"encode takes real numbers, not {tensor.dtype.name}.")
    return tensor


class _Operands(NamedTuple):
    accept: Callable[[tf.Tensor], tf.Tensor]
    filler: int  # a value that every kernel takes


_REALS, _STORED = _Operands(_reals, 0), _Operands(integers, 1)


class Quantizer:
    """What `FixedPoint` and `Field` share. Every method takes tensors or nests of them."""

    bits: int

    @property
    def largest(self) -> int:
        """The largest magnitude that a stored integer can stand for."""
        raise NotImplementedError

    def encode(self, x: Any, seed: Seed | None = None, summands: int = 1) -> Any:
        """x·2^bits as int64, with ties to even or, given a seed, rounded without bias.

        NaN is an error, and so is a value that could overflow when `summands` like it are added.
        """
        summands = whole_number("summands", known("summands", summands), 1)
        limit = self.largest // summands
        pair = None if seed is None else randomness.as_pair(seed)
        return self._map(
            Quantizer.rounded,
            x,
            constants=(limit,),
            seed=pair,
            operands=_REALS,
            refusal=self.refusal(summands),
        )

    def decode(self, v: Any) -> Any:
        """The real numbers, as float64."""
        return self._map(Quantizer._decoded, v)

    def truncate(self, v: Any, bits: int | None = None, *, seed: Seed) -> Any:
        """v / 2^bits, rounded up with the probability of the remainder.

        By default it removes the `self.bits` extra bits of a product.
        """
        bits = self.bits if bits is None else whole_number("bits", bits, 0, 62)
        return self._map(Quantizer._truncated, v, constants=(bits,), seed=randomness.as_pair(seed))

    @lru_cache(maxsize=64)  # noqa: B019
    def refusal(self, summands: int = 1) -> str:
        bound = self.largest // summands / 2**self.bits
        shared = f" with summands={summands}" if summands > 1 else ""
        return (
            f"{self} cannot encode NaN, or a value beyond ±{bound:.7g}{shared}. "
            "Scale or clip the values, or use fewer bits or a larger prime."
        )

    def rounded(
        self, limit: int, x: tf.Tensor, key: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The kernel of `encode`, which the parser fuses with its own arithmetic."""
        if x.dtype.is_integer:
            x, bound = tf.cast(x, tf.int64), limit >> self.bits
            return self._stored(x * 2**self.bits), (x >= -bound) & (x <= bound)
        scaled = widened(x) * 2.0**self.bits
        # Whether a value is refused must not depend on the draw.
        fits = tf.abs(scaled) <= _last_float(scaled.dtype, limit, is_drawn=key is not None)
        if key is not None:
            floor = tf.floor(scaled)
            draws = tf.cast(randomness.uniform(Purpose.ENCODING, key, tf.size(x)), scaled.dtype)
            whole = floor + tf.cast(draws < scaled - floor, scaled.dtype)
        elif limit <= QUICK_LIMIT and self.bits:
            # With no product before it, an optimiser could merge this sum with one of the user's.
            return self._stored(_nearest(tf.cast(scaled, tf.float64))), fits
        else:
            whole = tf.round(scaled)
        # A short tensor's loop is best kept simple, or XLA wakes a thread for half of it.
        is_plain = self._is_narrow or not is_long(whole)
        whole = self._narrowed(whole) if is_plain else _as_int64(whole)
        return tf.cast(self._stored(whole), tf.int64), fits

    def _decoded(self, v: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        signed = self._narrowed(self._signed(v))
        return tf.cast(signed, tf.float64) * 2.0**-self.bits, self._holds(v)

    def _truncated(self, bits: int, v: tf.Tensor, key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if not bits:
            return v, self._holds(v)
        signed = self._signed(v)
        up = randomness.integers(Purpose.TRUNCATING, key, tf.size(v), bits) < (
            signed & (2**bits - 1)
        )
        floor = tf.bitwise.right_shift(signed, tf.constant(bits, tf.int64))
        return self._stored(floor + tf.cast(up, tf.int64)), self._holds(v)

    @property
    def _is_narrow(self) -> bool:
        return self.largest < 2**30

    def _narrowed(self, whole: tf.Tensor) -> tf.Tensor:
        """As int32 if that will do: processors convert those many at a time, and int64 singly."""
        return tf.cast(whole, tf.int32 if self._is_narrow else tf.int64)

    def _stored(self, signed: tf.Tensor) -> tf.Tensor:
        return signed

    def _signed(self, stored: tf.Tensor) -> tf.Tensor:
        return stored

    def _holds(self, stored: tf.Tensor) -> tf.Tensor:
        return stored != INVALID

    @cached_property
    def _foreign(self) -> str:
        return f"{self} was given a value that an earlier operation could not compute."

    def _map(
        self,
        kernel: Kernel,
        *nests: Any,
        constants: tuple[Hashable, ...] = (),
        seed: tf.Tensor | None = None,
        operands: _Operands = _STORED,
        refusal: str | None = None,
    ) -> Any:
        nests = _with_scalars_spread(nests)
        groups, refusal = grouped(*nests), refusal or self._foreign
        arguments = [(len(nests), operands, kernel, self, *constants)] * len(groups)
        with is_op_by_op.set(not has_earned(kernel, (self, constants), groups)):
            flat = for_each(
                _mapped, arguments, groups, seed, fusable=True, elementwise=True, refusal=refusal
            )
        return packed_like(nests[0], flat)


@dataclass(frozen=True)
class FixedPoint(Quantizer):
    """Signed integers with `bits` binary places."""

    bits: int = 8

    def __post_init__(self) -> None:
        object.__setattr__(self, "bits", whole_number("bits", self.bits, 0, 62))

    @property
    def largest(self) -> int:
        return 2**63 - 1


def _with_scalars_spread(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """One number beside a nest stands for that number at each of its places."""
    nest = next(filter(is_nest, operands), None) if len(operands) > 1 else None
    if nest is None:
        return operands

    def spread(operand: Any) -> Any:
        if is_nest(operand) or (scalar := as_tensor(operand)).shape.rank != 0:
            return operand
        return tf.nest.map_structure(lambda leaf: None if leaf is None else scalar, nest)

    return tuple(map(spread, operands))


def _last_float(dtype: tf.DType, limit: int, is_drawn: bool) -> Any:
    """The largest float that cannot be rounded past the limit."""
    edge = dtype.as_numpy_dtype(limit if is_drawn else limit + 0.5)
    return edge if int(np.rint(edge)) <= limit else np.nextafter(edge, 0 * edge)


def _nearest(x: tf.Tensor) -> tf.Tensor:
    """For float64s up to `QUICK_LIMIT`. The sum has no fraction, so it ends in the integer."""
    return tf.bitcast(x + _NO_FRACTION, tf.int64) - _NO_FRACTION.view(np.int64)


def _as_int64(whole: tf.Tensor) -> tf.Tensor:
    """A cast of whole floats, by halves, which a processor converts many at a time."""
    whole = tf.cast(whole, tf.float64)
    high = tf.floor(whole * 2.0**-32)
    # `abs` changes no value, but it keeps an optimiser from reordering the sums.
    return _nearest(high) * 2**32 + _nearest(tf.abs(whole - high * 2.0**32))


def _mapped(
    count: int, operands: _Operands, kernel: Kernel, *arguments: Any
) -> tuple[tf.Tensor, tf.Tensor]:
    """A kernel's results for `count` tensors, which a key may follow, and whether all are valid."""
    constants = tuple(argument for argument in arguments if not tf.is_tensor(argument))
    tensors = arguments[len(constants) :]
    arrays = _broadcast(*map(operands.accept, tensors[:count]))
    flat = [tf.reshape(array, [-1]) for array in arrays]
    key = tensors[-1] if len(tensors) > count else None
    result, valid = fused(
        _guarded, (count, kernel, *constants), flat, filler=operands.filler, key=key
    )
    return shaped_like(result, arrays[0]), valid


def _guarded(count: int, kernel: Kernel, *arguments: Any) -> tuple[tf.Tensor, tf.Tensor]:
    result, valid = kernel(*arguments)
    spoilt = tf.constant(np.nan if result.dtype.is_floating else INVALID, result.dtype)
    result = tf.where(valid, result, spoilt)
    # The check is a pass of its own, so it reads whichever is less: the operands or the result.
    return result, all_of(valid if count == 1 else result != INVALID)


def _broadcast(*tensors: tf.Tensor) -> tuple[tf.Tensor, ...]:
    first, last = tensors[0], tensors[-1]
    if len(tensors) == 1 or (first.shape.is_fully_defined() and first.shape == last.shape):
        return tensors
    static = tf.broadcast_static_shape(first.shape, last.shape)
    shape = tf.broadcast_dynamic_shape(tf.shape(first), tf.shape(last))
    return tuple(tf.ensure_shape(tf.broadcast_to(tensor, shape), static) for tensor in tensors)
