"""What ITK does not tell of a NRRD or MetaImage header: its unit of length, and how its voxels are stored."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from monai_weaksup.io.documents import MAX_TEXT_BYTES
from monai_weaksup.io.formats import Format, split_suffix
from monai_weaksup.io.sizes import inflate, is_suspiciously_small, require_inflated_size, require_stored

_NRRD_FIELD = re.compile(r"([a-zA-Z ]+): (.*)")
_META_FIELD = re.compile(r"\s*(\w+)\s*=(.*)")
_SEVERAL_FILES = re.compile(r"^LIST|%")  # A list, or a pattern such as `slice%03d.raw 1 40 1`.


class TextHeader(NamedTuple):
    """The facts in a header's text.

    Attributes:
        path: Its file.
        size: Its length in bytes.
        units: The unit of length along each axis, or one for all, as far as any is stated.
        encoding: `raw`, `text` or `compressed`.
        data_file: The name of the file with the voxels, or empty if they follow the header.
    """

    path: Path
    size: int
    units: list[str]
    encoding: str
    data_file: str

    @property
    def detached_data(self) -> list[Path]:
        """The file that holds the voxels, if that is one other file."""
        file = self.path.parent / self.data_file
        return [file] if self.data_file and file.is_file() else []

    def require_voxels(self, count: int, bytes_each: int, *, verify: bool) -> None:
        """Raise `ValueError` unless this many values are stored. `verify` also tests their checksum."""
        declared = count if self.encoding == "text" else count * bytes_each
        is_compressed = self.encoding == "compressed"
        if self.data_file and not self.detached_data:
            if not _SEVERAL_FILES.search(self.data_file):
                raise ValueError(f"its data file {self.data_file} is missing")
            files = filter(Path.is_file, self.path.parent.rglob("*"))
            require_stored(declared, sum(file.stat().st_size for file in files), compressed=is_compressed)
            return
        file, start = (self.detached_data[0], 0) if self.data_file else (self.path, self.size)
        stored = file.stat().st_size - start
        require_stored(declared, stored, compressed=is_compressed)
        if is_compressed and (verify or is_suspiciously_small(declared, stored)):
            with file.open("rb") as stream:
                stream.seek(start)
                require_inflated_size(inflate(stream), declared)


def is_metaimage(path: Path) -> bool:
    """Tell a MetaImage file from a NRRD file."""
    return split_suffix(path)[1] is Format.METAIMAGE


def read_text_header(path: Path) -> TextHeader:
    """Read a header up to its voxels.

    Raises:
        ValueError: It is longer than `MAX_TEXT_BYTES`.
    """
    is_meta = is_metaimage(path)
    pattern = _META_FIELD if is_meta else _NRRD_FIELD
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while "elementdatafile" not in fields:
            line = file.readline(MAX_TEXT_BYTES)
            if file.tell() >= MAX_TEXT_BYTES:
                raise ValueError(f"its header is larger than the limit of {MAX_TEXT_BYTES // 2**20} MB")
            if not line or (not is_meta and not line.strip()):
                break
            if match := pattern.match(line.decode(errors="surrogateescape")):
                fields[match[1].replace(" ", "").lower()] = match[2].strip()
        size = file.tell()
    if is_meta:
        encoding = "compressed" if fields.get("compresseddata", "").startswith(("T", "t", "1")) else "raw"
        if fields.get("binarydata", "").startswith(("F", "f", "0")):
            encoding = "text"
        name = fields.get("elementdatafile", "")
        units = fields.get("distanceunits", "").split()
        return TextHeader(path, size, units, encoding, "" if name.upper() == "LOCAL" else name)
    encodings = {"raw": "raw", "gz": "compressed", "gzip": "compressed"}
    encoding = encodings.get(fields.get("encoding", "").lower(), "text")
    units = re.findall(r'"([^"]+)"', fields.get("spaceunits") or fields.get("units", ""))
    return TextHeader(path, size, units, encoding, fields.get("datafile", ""))


def state_unit(path: Path, unit: str) -> None:
    """Add a unit of length to the header of a file that ITK has written."""
    content = path.read_bytes()
    if is_metaimage(path):
        before, line = b"\nElementDataFile", f"\nDistanceUnits = {unit}"
    else:
        before, line = b"\nspace origin:", f'\nspace units: "{unit}" "{unit}" "{unit}"'
    path.write_bytes(content.replace(before, line.encode() + before, 1))
