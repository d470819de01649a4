"""Exact arithmetic modulo a prime."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.errors import FedtfError, whole_number
from fedtf.ops import randomness
from fedtf.ops.calls import apart, is_op_by_op, replayed
from fedtf.ops.folds import all_of, sliced
from fedtf.ops.fused import fused, fused_if_common, fused_to_shape
from fedtf.ops.nests import for_each, grouped, is_nest, leaves, packed_like
from fedtf.ops.randomness import Purpose, Seed
from fedtf.ops.shapes import check_has_rank, dimensions, shaped_like, trimmed
from fedtf.ops.tensors import as_tensor, checked, is_plain
from fedtf.ops.variants import has_earned
from fedtf.quantize.fixed_point import INVALID, Quantizer, integers

Checked = tuple[tf.Tensor, tf.Tensor]

# The longest dot product taken in one piece.
_LONGEST_DOT = 2**20
_FLAT = (-1,)


@dataclass(frozen=True)
class Field(Quantizer):
    """Fixed point modulo a prime: −v is stored as prime − v. No arithmetic here rescales.

    >>> field = Field()
    >>> product = field.mul(field.encode(1.5), field.encode(-2.0))
    >>> float(field.decode(field.truncate(product, 8, seed=0)))
    -3.0
    """

    prime: int = 2**26 - 5
    bits: int = 8

    BYTES_PER_ELEMENT = 16

    def __post_init__(self) -> None:
        object.__setattr__(self, "prime", whole_number("prime", self.prime, 3, 2**61 - 1))
        object.__setattr__(self, "bits", whole_number("bits", self.bits, 0, 62))
        if not _is_prime(self.prime):
            below = next(n for n in range(self.prime, 2, -1) if _is_prime(n))
            raise FedtfError(f"{self.prime} is not prime. The nearest prime below it is {below}.")

    @property
    def largest(self) -> int:
        return (self.prime - 1) // 2

    def from_int(self, n: Any) -> Any:
        """Any integers, reduced modulo the prime."""
        return self._map(Field._from_int, n)

    def to_int(self, v: Any) -> Any:
        """The signed integers: anything above (prime − 1)/2 is negative."""
        return self._map(Field._to_int, v)

    def add(self, a: Any, b: Any) -> Any:
        return self._map(Field._add, a, b)

    def sub(self, a: Any, b: Any) -> Any:
        return self._map(Field._sub, a, b)

    def mul(self, a: Any, b: Any) -> Any:
        return self._map(Field._mul, a, b)

    def inv(self, v: Any) -> Any:
        return self._map(Field._inv, v, refusal=f"0 has no inverse. Or else: {self._foreign}")

    def sum(self, v: Any, axis: int | list[int] | None = None, keepdims: bool = False) -> Any:
        """Like `tf.reduce_sum`. A list of tensors or nests is stacked, so `axis=0` adds them up.

        Of a dict, each tensor is summed by itself.
        """
        if isinstance(v, Mapping):
            if any(map(is_plain, tf.nest.flatten(v))):
                raise FedtfError("sum takes a dict of tensors or arrays, not of Python's numbers.")
            sums = [None if x is None else self.sum(x, axis, keepdims) for x in leaves(v)]
            return packed_like(v, sums)
        constants = (self, None if axis is None else tuple(np.ravel(axis).tolist()), keepdims)
        terms = v if isinstance(v, list | tuple) else ()
        _check_stack(terms)
        if not (any(map(is_nest, terms)) or any(map(_is_long, terms[:1]))):
            return checked(*Field._sum(*constants, integers(as_tensor(v))), self._foreign)
        groups = grouped(*v)
        with is_op_by_op.set(not has_earned(Field._stacked, (constants, len(v)), groups)):
            totals = for_each(
                Field._stacked, [constants] * len(groups), groups, refusal=self._foreign
            )
        return packed_like(v[0], totals)

    def matmul(
        self, a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False
    ) -> tf.Tensor:
        """Like `tf.matmul`. It multiplies exact float64 limbs, so a GPU can run it."""
        a, b = integers(as_tensor(a)), integers(as_tensor(b))
        check_has_rank("matmul", a, b)
        if min(a.shape.rank, b.shape.rank) < 2:
            raise FedtfError(f"matmul takes matrices, not the shapes {a.shape} and {b.shape}.")
        lengths = a.shape[-2 if transpose_a else -1], b.shape[-1 if transpose_b else -2]
        if None not in lengths and lengths[0] != lengths[1]:
            raise FedtfError(f"matmul cannot multiply the shapes {a.shape} and {b.shape}.")
        longest = None if lengths[0] is None else 1 << lengths[0].bit_length()
        b_is_smaller = (b.shape.num_elements() or 0) <= (a.shape.num_elements() or 0)
        constants = (self, longest, b_is_smaller, transpose_a, transpose_b)
        result, valid = fused_if_common(Field._matmul, constants, [a, b])
        return checked(result, valid, self._foreign)

    def from_bytes(self, random: Any, shape: Any = _FLAT) -> tf.Tensor:
        """One uniform element for each 16 random bytes, as from `secrets.token_bytes`."""
        raw = tf.convert_to_tensor(bytes(random) if isinstance(random, bytearray) else random)
        raw = raw if raw.dtype == tf.uint8 else tf.io.decode_raw(raw, tf.uint8)
        elements, whole = replayed(Field._from_bytes, (self,), [raw])
        refusal = f"from_bytes takes {self.BYTES_PER_ELEMENT} bytes an element."
        elements = checked(elements, whole, refusal)
        return elements if shape is _FLAT else tf.reshape(elements, shape)

    def uniform(self, shape: Any, *, seed: Seed) -> tf.Tensor:
        """Uniform elements for simulation. Real masks need `from_bytes`."""
        return fused_to_shape(Field._uniform, (self,), shape, [randomness.as_pair(seed)])

    def _stored(self, signed: tf.Tensor) -> tf.Tensor:
        return tf.where(signed < 0, signed + self.prime, signed)

    def _signed(self, stored: tf.Tensor) -> tf.Tensor:
        return tf.where(stored > self.largest, stored - self.prime, stored)

    def _holds(self, stored: tf.Tensor) -> tf.Tensor:
        # Unsigned, so that one comparison also refuses what is negative.
        return tf.bitcast(stored, tf.uint64) < tf.constant(self.prime, tf.uint64)

    @cached_property
    def _foreign(self) -> str:
        return f"{self} takes integers from 0 to {self.prime - 1}. Reduce others with from_int."

    def _from_int(self, n: tf.Tensor) -> Checked:
        return n % self.prime, n != INVALID

    def _to_int(self, v: tf.Tensor) -> Checked:
        return self._signed(v), self._holds(v)

    def _add(self, a: tf.Tensor, b: tf.Tensor) -> Checked:
        return self._stored(a + b - self.prime), self._holds(a) & self._holds(b)

    def _sub(self, a: tf.Tensor, b: tf.Tensor) -> Checked:
        return self._stored(a - b), self._holds(a) & self._holds(b)

    def _mul(self, a: tf.Tensor, b: tf.Tensor) -> Checked:
        return self._times(a, b), self._holds(a) & self._holds(b)

    def _inv(self, v: tf.Tensor) -> Checked:
        """v^(prime − 2), by Fermat's little theorem."""

        def square(exponent: tf.Tensor, power: tf.Tensor, result: tf.Tensor) -> Any:
            times, squared = (self._narrowed(self._times(n, power)) for n in (result, power))
            return exponent // 2, squared, tf.where(exponent % 2 == 1, times, result)

        base = self._narrowed(v)
        start = tf.constant(self.prime - 2, tf.int64), base, tf.ones_like(base)
        inverse = tf.while_loop(lambda exponent, *_: exponent > 0, square, start)[2]
        return tf.cast(inverse, tf.int64), self._holds(v) & (v != 0)

    def _times(self, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        if self.prime < 2**32:
            return self._times_small(a, b)
        high = self._times_small(self._times_small(a, b // 2**31), tf.constant(2**31, tf.int64))
        return self._stored(high + self._times_small(a, b % 2**31) - self.prime)

    def _times_small(self, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        """a·b for b up to 2^32. Floats find the quotient within one, and the overflows cancel."""
        a, b = self._narrowed(a), self._narrowed(b)
        quotient = tf.cast(a, tf.float64) * tf.cast(b, tf.float64) * (1 / self.prime)
        remainder = a * b - tf.cast(quotient + 0.5, a.dtype) * self.prime
        return tf.cast(self._stored(remainder), tf.int64)

    def _joined(self, width: int, *limbs: tf.Tensor) -> tf.Tensor:
        """The sum of limb·2^(width·place), lowest first. Each limb is in the field."""
        total = limbs[-1]
        for limb in limbs[-2::-1]:
            base = tf.constant(2**width % self.prime, tf.int64)
            total = self._stored(self._times(total, base) + limb - self.prime)
        return total

    def _reduced(self, whole: tf.Tensor) -> tf.Tensor:
        """Whole floats modulo the prime. A small prime's need no division."""
        if self.prime > 2**31:
            return tf.cast(whole, tf.int64) % self.prime
        remainder = whole - tf.round(whole * (1 / self.prime)) * self.prime
        return tf.cast(self._stored(self._narrowed(remainder)), tf.int64)

    def _from_words(self, *words: tf.Tensor) -> tf.Tensor:
        """Integers of up to four uint32s each, lowest first, modulo the prime."""
        halves = [tf.cast(half, tf.int32) for word in words for half in _limbs(word, 16, 2)]
        weights = [pow(2, 16 * place, self.prime) for place in range(len(halves))]
        # The quotient is below 2^19, so float32 finds it within one, and the overflows cancel.
        quotient = sum(tf.cast(n, tf.float32) * (w / self.prime) for n, w in zip(halves, weights))
        total = sum(self._narrowed(n) * w for n, w in zip(halves, weights))
        remainder = self._stored(total - self._narrowed(quotient + 0.5) * self.prime)
        # XLA works on half as many at a time in a loop that has int64.
        return tf.cast(apart(remainder), tf.int64)

    def _from_bytes(self, raw: tf.Tensor) -> Checked:
        raw = tf.reshape(raw, [-1])
        size = dimensions(raw)[0]
        count = size // self.BYTES_PER_ELEMENT
        words = tf.bitcast(
            tf.reshape(trimmed(raw, count * self.BYTES_PER_ELEMENT), [-1, 4]), tf.uint32
        )
        elements = trimmed(fused(Field._from_quarters, (self,), [words]), count)
        return elements, tf.convert_to_tensor(size % self.BYTES_PER_ELEMENT == 0)

    def _from_quarters(self, words: tf.Tensor) -> tf.Tensor:
        return self._from_words(*tf.unstack(tf.reshape(words, [-1, 4]), axis=1))

    def _uniform(self, shape: Any, seed: tf.Tensor) -> tf.Tensor:
        blank, key = tf.zeros(shape, tf.int8), randomness.key_for(seed)
        elements = fused(Field._drawn, (self,), [tf.reshape(blank, [-1])], key=key)
        return shaped_like(elements, blank)

    def _drawn(self, blank: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        # With 32 bits more than the prime has, no element is likelier than another by 2^-32.
        lanes = range(1 + math.ceil(self.prime.bit_length() / 32))
        return self._from_words(
            *(randomness.words(Purpose.MASKING, key, tf.size(blank), lane) for lane in lanes)
        )

    def _sum(self, axes: tuple[int, ...] | None, keepdims: bool, v: tf.Tensor) -> Checked:
        return fused_if_common(Field._folded, (self, axes, keepdims), [v], Field._added)

    def _stacked(self, axes: tuple[int, ...] | None, keepdims: bool, *v: tf.Tensor) -> Checked:
        is_even = _is_long(v[0]) and all(term.shape == v[0].shape for term in v)
        if axes != (0,) or keepdims or not is_even:
            return self._sum(axes, keepdims, integers(tf.stack(v)))
        terms = [tf.reshape(integers(term), [-1]) for term in v]
        while len(terms) > 8:
            total, _ = fused(Field._checked_total, (self,), terms[:8])
            terms = [*terms[8:], shaped_like(total, terms[0])]
        total, valid = fused(Field._checked_total, (self,), terms)
        return shaped_like(total, v[0]), valid

    def _checked_total(self, *terms: tf.Tensor) -> Checked:
        total = self._few_added(list(terms))
        return total, all_of(self._holds(total))

    def _added(self, axes: tuple[int, ...] | None, keepdims: bool, v: tf.Tensor) -> Checked:
        # Limbs narrow enough for an int64 to hold the sum of all that any memory could.
        width = 62 - (v.shape.num_elements() or 2**36 - 1).bit_length()
        limbs = _limbs(v, width, math.ceil(self.prime.bit_length() / width))
        total = self._joined(width, *(tf.reduce_sum(n, axes, keepdims) % self.prime for n in limbs))
        valid = self._holds(tf.reduce_max(tf.bitcast(v, tf.uint64)))
        return tf.where(valid, total, tf.constant(INVALID, tf.int64)), valid

    def _folded(self, axes: tuple[int, ...] | None, keepdims: bool, v: tf.Tensor) -> Checked:
        """A few terms at a time, so that one pass both adds and checks, and nothing is divided."""
        shape = tf.reduce_sum(v, axes, keepdims).shape
        for axis in range(v.shape.rank) if axes is None else axes:
            terms = []
            while v.shape[axis] >= 16:
                slices, rest = sliced(v, self._slice_count(*v.shape[axis:]), axis)
                terms += _lines(rest, axis)
                v = apart(self._few_added(slices))
            terms += _lines(v, axis)
            while len(terms) > 8:
                terms = [*terms[8:], self._few_added(terms[:8])]
            v = apart(self._few_added(terms))
        return tf.reshape(v, shape), all_of(self._holds(v))

    def _slice_count(self, length: int, *inner: int) -> int:
        """Up to 16, chosen to leave little over, unless they would overflow or share cache sets."""
        if self.prime >= 2**60 or not inner or math.prod(inner) % 1024 == 0:
            return 8
        return length // math.ceil(length / 16)

    def _few_added(self, terms: list[tf.Tensor]) -> tf.Tensor:
        total = reduce(tf.add, terms)  # It may overflow, but not after the first subtraction.
        for power in reversed(range((len(terms) - 1).bit_length())):
            less = total - (self.prime << power)
            total = tf.where(less < 0, total, less)
        signs = reduce(tf.bitwise.bitwise_or, [term | (self.prime - 1 - term) for term in terms])
        return tf.where(signs < 0, tf.constant(INVALID, tf.int64), total)

    def _matmul(
        self,
        longest: int | None,
        b_is_smaller: bool,
        transpose_a: bool,
        transpose_b: bool,
        a: tf.Tensor,
        b: tf.Tensor,
    ) -> Checked:
        in_pieces = longest is None or longest > _LONGEST_DOT
        if in_pieces:
            a, b = _pieces(a, not transpose_a), _pieces(b, transpose_b)
            transpose_a, transpose_b = False, True
        bits = self.prime.bit_length()
        spare = 53 - (min(longest or _LONGEST_DOT, _LONGEST_DOT).bit_length() - 1)
        # The fewest products of limbs whose dot products still fit a float64's 53 bits.
        counts = min(
            (pair for pair in product(range(1, 6), repeat=2) if _span(bits, pair) <= spare),
            key=lambda pair: (math.prod(pair), pair[0] if b_is_smaller else pair[1]),
        )
        widths = [math.ceil(bits / count) for count in counts]
        left, right = map(self._float_limbs, (a, b), widths, counts)
        products = [tf.matmul(x, y, transpose_a, transpose_b) for x in left for y in right]
        limbs, count = list(map(self._reduced, products)), counts[1]
        rows = [self._joined(widths[1], *limbs[n : n + count]) for n in range(0, len(limbs), count)]
        result = self._joined(widths[0], *rows)
        result = tf.where(tf.math.is_nan(products[0]), tf.constant(INVALID, tf.int64), result)
        return self._sum((-3,), False, result) if in_pieces else (result, all_of(result != INVALID))

    def _float_limbs(self, v: tf.Tensor, width: int, count: int) -> list[tf.Tensor]:
        """The lowest is NaN for what is not in the field, so that the product does the check."""
        low, *rest = (tf.cast(limb, tf.float64) for limb in _limbs(self._narrowed(v), width, count))
        return [tf.where(self._holds(v), low, tf.constant(np.nan, tf.float64)), *rest]


def _check_stack(terms: Sequence[Any]) -> None:
    shapes = [term.shape for term in terms if isinstance(term, tf.Tensor)]
    for other in (shape for shape in shapes if not shape.is_compatible_with(shapes[0])):
        raise FedtfError(
            f"sum adds a list's tensors to each other, and these have the shapes {shapes[0]} and "
            f"{other}. To sum each layer by itself, pass a dict."
        )


def _is_long(term: Any) -> bool:
    """Whether stacking it with others would take longer than adding it to them."""
    return (tf.TensorShape(getattr(term, "shape", ())).num_elements() or 0) >= 2**14


def _span(bits: int, counts: tuple[int, ...]) -> int:
    return sum(math.ceil(bits / count) for count in counts)


def _limbs(v: tf.Tensor, width: int, count: int) -> list[tf.Tensor]:
    """The digits of v in base 2^width, lowest first."""
    shifts = [tf.constant(width * place, v.dtype) for place in range(1, count)]
    tails = [v, *(tf.bitwise.right_shift(v, shift) for shift in shifts)]
    return [tail & (2**width - 1) for tail in tails[:-1]] + tails[-1:]


def _lines(v: tf.Tensor, axis: int) -> list[tf.Tensor]:
    return tf.split(v, v.shape[axis], axis) if v.shape[axis] else []


def _pieces(matrices: tf.Tensor, terms_last: bool) -> tf.Tensor:
    """`[..., pieces, rows, terms]`: long dot products cut into a batch of shorter ones."""
    matrices = matrices if terms_last else tf.linalg.matrix_transpose(matrices)
    *leading, length = dimensions(matrices)
    pieces = tf.maximum(1, -(-length // _LONGEST_DOT))
    terms = -(-length // pieces)
    padded = tf.pad(matrices, [[0, 0]] * len(leading) + [[0, pieces * terms - length]])
    return tf.experimental.numpy.swapaxes(tf.reshape(padded, [*leading, pieces, terms]), -2, -3)


def _is_prime(number: int) -> bool:
    """Miller and Rabin's test, with bases that make it certain below 2^64."""
    bases = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
    if any(number % base == 0 for base in bases):
        return number in bases
    twos = ((number - 1) & (1 - number)).bit_length() - 1
    odd = (number - 1) >> twos
    return all(
        pow(base, odd, number) == 1
        or any(pow(base, odd << step, number) == number - 1 for step in range(twos))
        for base in bases
    )
