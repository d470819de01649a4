"""Quick passes over a table's bytes, which let Arrow read more than regular rows."""

import re

import numpy as np

_QUOTE, _SPACE = b'" '


def empty_row(separator: str) -> re.Pattern[bytes]:
    """With the line end before it."""
    cut = re.escape(separator.encode())
    return re.compile(rb'\n(?:[ \t]|"\s*")*%b(?:[ \t\r]|"\s*"|%b)*(?![^\n])' % (cut, cut))


def has_sound_quotes(content: bytes, separator: str) -> bool:
    """Whether each opens a cell, closes one or is doubled, so that all readers agree on them."""
    padded = np.frombuffer(b"\n%b\n" % content, np.uint8)
    quotes, edges = np.flatnonzero(padded == _QUOTE), list(b'"\r\n' + separator.encode())
    neighbours = np.concatenate([padded[quotes[::2] - 1], padded[quotes[1::2] + 1]])
    return len(quotes) % 2 == 0 and bool(np.isin(neighbours, edges).all())


def tidied(content: bytes, separator: str, header: tuple[str, ...]) -> bytes:
    """Without alignment, empty rows and repeats of the header, unless quotes may hold those."""
    if b'"' in content:
        is_padded = b' "' in content and separator != " "
        return _without_padding(content, separator) if is_padded else content
    content = b"\n" + content
    if separator == " ":
        content = _unaligned(content)
    if header:
        line = re.escape(separator.join(header).encode())
        content = re.sub(rb"\n(?:\xef\xbb\xbf)?%b\r?(?![^\n])" % line, b"", content)
    return empty_row(separator).sub(b"", content)[1:]


def _without_padding(content: bytes, separator: str) -> bytes:
    """Arrow takes a quote after a space for text. Matching whole cells keeps out of them."""
    cell = rb'([\r\n%b]) *+((?:"[^"]*+")++)' % re.escape(separator.encode())
    return re.sub(cell, rb"\1\2", b"\n" + content)[1:]


def _unaligned(content: bytes) -> bytes:
    text = np.frombuffer(content + b"\n", np.uint8)
    # Of a run of spaces only the last can stay, and none at either end of a line.
    is_spare = (text[:-1] == _SPACE) & np.isin(text[1:], list(b" \r\n"))
    return text[:-1][~is_spare].tobytes().replace(b"\n ", b"\n")
