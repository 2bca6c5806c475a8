"""PyTorch's exported programs."""

from qinspect.formats.record import Format, Reader


def _reader() -> Reader:
    from qinspect.formats.pytorch import reader

    return reader


FORMAT = Format("pytorch", (".pt2",), _reader)
