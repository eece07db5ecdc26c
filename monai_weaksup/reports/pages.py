"""Writing self-contained HTML pages, and reading back what an earlier one holds."""

from __future__ import annotations

import json
import os
import weakref
from collections.abc import Iterator, MutableMapping, Sequence
from datetime import datetime
from html.parser import HTMLParser
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import jinja2

from monai_weaksup import __version__
from monai_weaksup.errors import InputError
from monai_weaksup.io import atomic_path, refuse_existing
from monai_weaksup.reports.pictures import Picture, css_colours

_SUBJECT = "weaksup-subject"
_CHARACTERS_AT_ONCE = 2**20

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Album(MutableMapping[str, Picture]):
    """Any number of pictures by key, kept out of memory in a temporary file that goes with this object."""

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


def write_page(path: Path, template: str, *, subject: str, class_names: Sequence[str], **values: Any) -> None:
    """Fill in one of `templates/`. All values are escaped, and the page needs no other file and no script.

    Args:
        path: The file to write or replace.
        template: Its file name.
        subject: What the page is about. It is shown under the title, and `read_page` recognises it.
        class_names: The name of each channel, for the legend.
        **values: What else the template shows.
    """
    pieces = _templates.get_template(template).generate(
        subject=subject,
        subject_key=_SUBJECT,
        class_names=class_names,
        colours=css_colours(len(class_names)),
        version=__version__,
        written=datetime.now().strftime("%Y-%m-%d %H:%M"),
        **values,
    )
    with atomic_path(path) as temporary, temporary.open("wb") as stream:
        stream.writelines(map(_encode, pieces))


def read_page(path: Path, *, subject: str, overwrite: bool = False) -> Album:
    """Make sure that a page may be replaced, and return the pictures that it keeps under a key.

    A page of ours on the same subject may always be brought up to date. One on another needs `overwrite`.

    Raises:
        InputError: What is at `path` has to stay.
    """
    page = _Reader()
    if path.is_file():
        with path.open(encoding="utf-8", errors="replace") as stream:
            while text := stream.read(_CHARACTERS_AT_ONCE):
                page.feed(text)
    if page.subject == _encode(subject).decode():
        return page.pictures
    if page.subject is None and path.exists():
        raise InputError(
            f"{path} already exists and is no page of weaksup's, so it is never replaced. "
            "Choose another place, or move it away."
        )
    refuse_existing([path], overwrite)
    return Album()


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")  # A file's name need not be valid Unicode.


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.subject: str | None = None
        self.pictures = Album()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        found = {name: value or "" for name, value in attrs}
        if tag == "meta" and found.get("name") == _SUBJECT:
            self.subject = found.get("content")
        if tag == "img" and found.keys() >= {"data-key", "src", "alt"}:
            self.pictures[found["data-key"]] = Picture(found["src"], found["alt"])
