"""Making sure that a file holds the voxels that its header declares, before memory is taken for them."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO

_CHUNK_BYTES = 2**20
_HARMLESS_BYTES = 2**26
_USUAL_COMPRESSION = 20
_BEST_COMPRESSION = 1032  # Deflate, which gzip and zlib use, can do no better.
_SURPLUS_BYTES = 2**24


def require_stored(declared: int, stored: int, *, compressed: bool) -> None:
    """Raise `ValueError` if `stored` bytes cannot hold the `declared` bytes of voxels."""
    room = max(stored * _BEST_COMPRESSION, _HARMLESS_BYTES) if compressed else stored
    if declared > room:
        raise ValueError(f"its header declares {declared:,} bytes, but it has {stored:,}")


def is_suspiciously_small(declared: int, stored: int) -> bool:
    """Tell whether a compressed file should pass `require_inflated_size` before it is believed."""
    return declared > max(stored * _USUAL_COMPRESSION, _HARMLESS_BYTES)


def require_inflated_size(chunks: Iterable[bytes], declared: int) -> None:
    """Raise `ValueError` if compressed data inflate to less than `declared` bytes, or to far more."""
    size = count_bytes(chunks, declared + _SURPLUS_BYTES)
    if size < declared:
        raise ValueError(f"its header declares {declared:,} bytes, but it inflates to {size:,}")
    if size > declared + _SURPLUS_BYTES:
        raise ValueError("it inflates to far more than its header declares")


def count_bytes(chunks: Iterable[bytes], limit: int) -> int:
    """Count bytes without keeping them, and stop once they exceed `limit`."""
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > limit:
            break
    return size


def read_chunks(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """Yield the rest of a stream in small parts, given its `read`."""
    while chunk := read(_CHUNK_BYTES):
        yield chunk


def inflate(stream: IO[bytes], wbits: int = 32 + zlib.MAX_WBITS) -> Iterator[bytes]:
    """Yield compressed data in small parts, and verify their checksum. `wbits` defaults to zlib or gzip."""
    inflater = zlib.decompressobj(wbits)
    while not inflater.eof:
        packed = inflater.unconsumed_tail or stream.read(_CHUNK_BYTES)
        chunk = inflater.decompress(packed, _CHUNK_BYTES)
        if not packed and not chunk:
            raise EOFError("its compressed data end early")
        yield chunk
