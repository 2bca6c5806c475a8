"""Runs a language model's checkpoint: Transformers' modules compute, on weights that our kernels decode as needed.

`configs` describes the model to Transformers, and `bindings` finds each parameter's tensors in the file. `weights`
stands in for those parameters, and `network` runs the result. `tokenizing` turns text into tokens.
"""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from qinspect.errors import missing_extra

_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "USE_HUB_KERNELS": "0"}
_NOT_NEEDED = ("kernels", "scipy", "sklearn", "torchaudio", "torchvision")
"""Transformers imports these if it finds them. That takes seconds, and fails where one does not match torch's build."""


def require_torch(model: Path) -> None:
    """Raise MissingExtra unless the libraries are there, and keep them off the network.

    Call this before importing any module of this package, and only in a process of our own.
    """
    if not all(map(find_spec, ("torch", "transformers", "tokenizers"))):
        raise missing_extra(model, "running a checkpoint on text", "torch")
    os.environ.update(_OFFLINE)
    sys.modules.update(dict.fromkeys(_NOT_NEEDED))  # type: ignore[arg-type]
