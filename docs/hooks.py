"""MkDocs hooks that let the same links work in the repository and on the site."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).parents[1]
_OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)")


def on_files(files: Files, config: Any) -> Files:
    """Add the README as the home page, and every other file outside `docs/` that a page links to."""
    pages = (page.read_text("utf-8") for page in (_ROOT / "docs").glob("*.md"))
    for path in {"README.md", "LICENSE", *(link for text in pages for link in _OUTSIDE.findall(text))}:
        files.append(File.generated(config, path, abs_src_path=str(_ROOT / path)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Merge the repository's root and `docs/`, as the site does."""
    return _OUTSIDE.sub(r"](\1", markdown.replace("](docs/", "]("))
