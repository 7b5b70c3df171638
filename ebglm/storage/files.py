"""Replacing a file whole or not at all."""

import os
import shutil
import tempfile
from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    """Write a draft beside the file, and move it into place once it is all on the disk."""
    if path.exists() and not path.is_file():  # a pipe or a device must stay one
        path.write_bytes(content)
        return
    path = Path(os.path.realpath(path))  # a link keeps pointing at the file
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with (draft := Path(folder, path.name)).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            path.open("ab").close()  # raises if the file is read-only, which a move would ignore
            shutil.copymode(path, draft)
        draft.replace(path)
