"""Names the samples' files as `sample:NAME/FILE`, since they are often installed under the user's home folder."""

import os
from pathlib import Path

from qinspect.model.request import sample_name


def without_samples_folder(text: str) -> str:
    """The text, with `sample:` in place of the folder in which the samples are installed."""
    from qinspect_samples import FOLDER

    return text.replace(f"{FOLDER}{os.sep}", "sample:")


def path_of(file: str) -> Path:
    """The path of a file as a result names it."""
    name = sample_name(file)
    if name is None:
        return Path(file)
    from qinspect_samples import FOLDER

    return FOLDER / name
