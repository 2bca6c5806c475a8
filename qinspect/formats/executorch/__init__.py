"""ExecuTorch's programs."""

from qinspect.formats.record import Format, Reader


def _reader() -> Reader:
    from qinspect.formats.executorch import reader

    return reader


FORMAT = Format("executorch", (".pte",), _reader)
