"""TFRecord framing: a length, its CRC, the payload, and the payload's CRC."""

import struct
from typing import TypeVar

import google_crc32c
import numpy as np

HEADER_BYTES = 12
FOOTER_BYTES = 4

Crc = TypeVar("Crc", int, np.ndarray)


def masked(crc: Crc) -> Crc:
    """The form in which TFRecord stores a CRC-32C; for an int or an array of uint32."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def header(payload_bytes: int) -> bytes:
    length = struct.pack("<Q", payload_bytes)
    return length + struct.pack("<I", masked(google_crc32c.value(length)))


def footers(records: np.ndarray) -> np.ndarray:
    """The four closing bytes that each row of a matrix of framed records must have."""
    payloads = records[:, HEADER_BYTES:-FOOTER_BYTES]
    crcs = np.fromiter(map(google_crc32c.value, payloads), np.uint32, len(records))
    return masked(crcs).astype("<u4").view(np.uint8).reshape(-1, FOOTER_BYTES)
