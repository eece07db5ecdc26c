"""Rewriting a bundle of an earlier format, for the programs that read its configs themselves."""

from __future__ import annotations

from pathlib import Path

from monai_weaksup.bundle.destination import edited_files, record_bundle, sole_writer
from monai_weaksup.bundle.files import FORMAT_VERSION, METADATA, check_format, copy_files, write_config
from monai_weaksup.bundle.migration import migrate
from monai_weaksup.errors import InputError
from monai_weaksup.io import read_json


def upgrade(model: Path | str) -> Path | None:
    """Rewrite a bundle's configs in today's format, with any edits to them. The weights stay as they are.

    The bundle CLI, MONAI Label and federated training need this. The `weaksup` commands do not.

    Args:
        model: The folder of one of our bundles, trained or not.

    Returns:
        The folder that keeps the earlier configs, or None if the bundle was up to date.

    Raises:
        InputError: It is not one of our bundles, a config is damaged, or it is being trained.
    """
    root = Path(model).resolve()
    stored, configs = check_format(root), root / METADATA.parent
    changed = {}
    for path in sorted(configs.glob("*.json")):
        try:
            old = read_json(path)
            if (new := migrate(old)) != old:
                changed[path] = new
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path} is damaged, so nothing was upgraded.") from error
    if stored < FORMAT_VERSION:  # It comes last, so that an upgrade that was killed can be repeated.
        changed[root / METADATA] = read_json(root / METADATA) | {"weaksup_format": FORMAT_VERSION}
    if not changed:
        return None
    kept = configs / f"format_{stored}"
    with sole_writer(root):
        was_edited = bool(edited_files(root))
        copy_files(
            configs, kept, only=[Path(path.name) for path in changed if not (kept / path.name).exists()]
        )
        for path, config in changed.items():
            write_config(path, config)
        if not was_edited:
            record_bundle(root)
    return kept
