"""TFRecord framing: a length, its CRC, the payload, and the payload's CRC."""

import struct
from collections.abc import Iterable
from itertools import chain
from typing import Any

import google_crc32c
import numpy as np

HEADER_BYTES = 12
FOOTER_BYTES = 4
_SHORT_RECORD = 1024


def masked[Crc: (int, np.ndarray)](crc: Crc) -> Crc:
    """The form in which TFRecord stores a CRC-32C; for an int or an array of uint32."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def header(payload_bytes: int) -> bytes:
    length = struct.pack("<Q", payload_bytes)
    return length + struct.pack("<I", masked(google_crc32c.value(length)))


def footers(records: np.ndarray) -> np.ndarray:
    """The four closing bytes that each row of a matrix of framed records must have."""
    payloads: Iterable[Any] = records[:, HEADER_BYTES:-FOOTER_BYTES]
    if records.shape[1] < _SHORT_RECORD:  # Copying a short row is quicker than making a view of it.
        cut = f"{HEADER_BYTES}x{records.shape[1] - HEADER_BYTES - FOOTER_BYTES}s{FOOTER_BYTES}x"
        whole = len(records) // 64 * 64
        groups = struct.iter_unpack(cut * 64, records[:whole].ravel().data)
        payloads = chain(chain.from_iterable(groups), records[whole:, HEADER_BYTES:-FOOTER_BYTES])
    crcs = np.fromiter(map(google_crc32c.value, payloads), np.uint32, len(records))
    return masked(crcs).astype("<u4").view(np.uint8).reshape(-1, FOOTER_BYTES)
