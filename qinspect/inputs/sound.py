"""Sound files, as one channel of values in -1..1."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from qinspect.errors import FileError, missing_extra
from qinspect.inputs.arrays import reading
from qinspect_kernels.number_types import Array

SOUND_SUFFIXES = (".wav", ".flac")
LOWEST_RATE_HZ = 50
HIGHEST_RATE_HZ = 768_000
"""The highest that converters are built for."""
_MOST_VALUES = 2**28


class Clip(NamedTuple):
    values: Array
    rate_hz: int
    is_cut: bool
    """Whether the file goes on."""


def read_sound(path: Path, rate_hz: int | None, most_seconds: float) -> Clip:
    """The start of a file, with its channels averaged. With a rate of None, it keeps its own."""
    try:
        import soundfile
        import soxr
    except (ImportError, OSError):  # soundfile raises OSError without its C library
        raise missing_extra(path, "reading sound", "sound") from None
    with reading(path), path.open("rb") as stream:
        try:
            with soundfile.SoundFile(stream) as file:
                own_rate = file.samplerate
                if not LOWEST_RATE_HZ <= own_rate <= HIGHEST_RATE_HZ:
                    raise FileError(path, f"it states a rate of {own_rate:,} Hz, which no sound has")
                # A second more, so that the cut does not show in what the resampler gives before it.
                frames = min(file.frames, int((most_seconds + 1) * own_rate), _MOST_VALUES // file.channels)
                channels = file.read(frames, "float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise FileError(path, f"it is damaged, or is not a {path.suffix} file: {error.error_string}") from error
    if not (np.abs(channels) <= 2**31).all():
        raise FileError(path, "it holds values that are NaN, or far too large for sound")
    values = channels.mean(1)
    rate_hz = rate_hz or own_rate
    if rate_hz != own_rate and len(values):
        values = soxr.resample(values, own_rate, rate_hz)
    if not len(values):
        raise FileError(path, "it holds no sound")
    most = round(most_seconds * rate_hz)
    return Clip(values[:most], rate_hz, len(values) > most)
