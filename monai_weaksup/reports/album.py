"""Keeping any number of pictures out of memory."""

from __future__ import annotations

import json
import os
import weakref
from collections.abc import Iterator, MutableMapping
from tempfile import TemporaryFile

from monai_weaksup.reports.pictures import Picture


class Album(MutableMapping[str, Picture]):
    """Pictures by key, in a nameless temporary file that goes with this object or with its process."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115 (The next line sees to closing it.)
        weakref.finalize(self, self._file.close)
        self._offsets: dict[str, int] = {}

    def __setitem__(self, key: str, picture: Picture) -> None:
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(json.dumps(picture).encode() + b"\n")
        self._offsets[key] = offset

    def __getitem__(self, key: str) -> Picture:
        self._file.seek(self._offsets[key])
        return Picture(*json.loads(self._file.readline()))

    def __delitem__(self, key: str) -> None:
        del self._offsets[key]

    def __contains__(self, key: object) -> bool:
        return key in self._offsets

    def __iter__(self) -> Iterator[str]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)
