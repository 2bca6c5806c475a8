"""An edit that also puts a tensor's quantizer in front of layers that read it in float."""

from dataclasses import dataclass

from qinspect.model.edits import Edit


@dataclass(frozen=True, eq=False)
class PairedEdit(Edit):
    readers: tuple[str, ...] = ()
    """The keys of those layers' first results. Each layer gets a Q/DQ pair with the edit's quantizer."""
