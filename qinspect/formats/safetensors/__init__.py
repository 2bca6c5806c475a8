"""Checkpoints in safetensors files, as Hugging Face and MLX lay them out."""

from qinspect.formats.record import Format, Reader


def _reader() -> Reader:
    from qinspect.formats.safetensors import reader

    return reader


FORMAT = Format("safetensors", (".safetensors",), _reader)
