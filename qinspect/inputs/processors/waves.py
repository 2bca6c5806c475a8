"""Sound to a model's input: the waveform, as for wav2vec2, or Whisper's log-mel spectrogram."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from qinspect.errors import FileError
from qinspect.inputs.processors.folder import Folder, converted, not_implemented, refuse_unknown, unknown_kind
from qinspect.inputs.sound import HIGHEST_RATE_HZ, LOWEST_RATE_HZ, read_sound
from qinspect.model.sizes import Size
from qinspect_kernels.number_types import Array

_MOST_SECONDS = 30
"""A clip is cut here if the model sets no length, since attention's memory grows with the square."""
_ADVICE = "save the preprocessed arrays"
_KIND_BY_MODEL = {
    **dict.fromkeys(("wav2vec2", "wav2vec2-conformer", "hubert", "wavlm", "data2vec-audio", "unispeech"), "Wav2Vec2"),
    "whisper": "Whisper",
}
_DERIVED = ("n_samples", "nb_max_frames", "mel_filters")
"""Transformers saves these for Whisper, but works them out anew when it loads the file."""
_VARIANCE_FLOOR = 1e-7
"""As in Transformers' `zero_mean_unit_var_norm`."""
_HIGHEST_MEL_HZ = 8000


class _Waveform(Struct, frozen=True):
    sampling_rate: Annotated[int, Meta(ge=LOWEST_RATE_HZ, le=HIGHEST_RATE_HZ)] = 16_000
    feature_size: Annotated[int, Meta(ge=1, le=1)] = 1
    do_normalize: bool = True
    padding_value: Annotated[float, Meta(ge=-1, le=1)] = 0.0
    padding_side: Literal["left", "right"] = "right"
    return_attention_mask: bool = False


class _Whisper(_Waveform, frozen=True):
    sampling_rate: Annotated[int, Meta(ge=8000, le=48_000)] = 16_000
    feature_size: Annotated[int, Meta(ge=1, le=512)] = 80
    do_normalize: bool = False
    chunk_length: Annotated[int, Meta(ge=1, le=60)] = 30
    n_fft: Annotated[int, Meta(ge=16, le=2048)] = 400
    hop_length: Annotated[int, Meta(ge=64, le=2048)] = 160
    dither: float = 0.0


class SoundProcessor:
    """Turns sound into a model's input.

    `length` is the size of the input's axis of time. Without a file, sound is fed as it is, at its own rate.
    """

    def __init__(self, folder: Folder, file: Path | None, length: Size) -> None:
        self._settings = _Waveform(do_normalize=False) if file is None else _read_settings(folder, file)
        self._file = file
        self._rate_hz = None if file is None else self._settings.sampling_rate
        self._length = length
        if isinstance(self._settings, _Whisper):
            samples = self._settings.chunk_length * self._settings.sampling_rate
            self._length = Size(samples, samples)
        self._changes: dict[str, None] = {}

    @property
    def makes_spectrograms(self) -> bool:
        return isinstance(self._settings, _Whisper)

    @property
    def description(self) -> str:
        if self._file is None:
            steps = [f"sound with no processor: one channel in -1..1, at the files' own {self._rate_hz} Hz"]
        else:
            steps = [f"sound by {self._file}: one channel at {self._rate_hz} Hz"]
        steps += self._changes
        steps += ["normalized to mean 0 and variance 1"] if self._settings.do_normalize else []
        steps += [f"log-mel in {self._settings.feature_size} bands"] if self.makes_spectrograms else []
        return ", ".join(steps)

    def __call__(self, path: Path) -> tuple[Array, Array]:
        """The values, and a mask that is 0 where they are padding."""
        settings = self._settings
        values = self._read(path)
        missing = max(self._length.low - len(values), 0)
        if missing:
            self._changes[f"short clips padded to {self._length.low:,} values"] = None
        sides = (0, missing) if settings.padding_side == "right" else (missing, 0)
        mask = np.pad(np.ones(len(values), np.int64), sides)
        padded = np.pad(values, sides, constant_values=settings.padding_value)
        if settings.do_normalize:
            is_masked = settings.return_attention_mask or self.makes_spectrograms
            counted = values if is_masked else padded
            padded = (padded - counted.mean()) / np.sqrt(counted.var() + _VARIANCE_FLOOR)
            padded[(mask == 0) & is_masked] = settings.padding_value
        if isinstance(settings, _Whisper):
            spectrogram = _log_mel(padded, settings)
            return spectrogram, mask[:: settings.hop_length][: spectrogram.shape[1]]
        return padded, mask

    def _read(self, path: Path) -> Array:
        most_seconds = max(_MOST_SECONDS, self._length.low / (self._rate_hz or LOWEST_RATE_HZ))
        clip = read_sound(path, self._rate_hz if self._file else None, most_seconds)
        if self._rate_hz not in (None, clip.rate_hz):
            cause = f"it has {clip.rate_hz} Hz, and the files before it {self._rate_hz} Hz"
            raise FileError(path, f"{cause}; state the model's sampling_rate in a preprocessor_config.json beside it")
        self._rate_hz = clip.rate_hz
        values = clip.values[: self._length.high]
        if clip.is_cut or len(values) < len(clip.values):
            self._changes[f"long clips cut to their first {len(values) / clip.rate_hz:.3g} s"] = None
        return values


def _read_settings(folder: Folder, file: Path) -> _Waveform:
    kind, stated = folder.preprocessor(file, "feature_extractor", _KIND_BY_MODEL)
    if kind is None and stated.keys() == {"sampling_rate"}:
        return converted(file, stated | {"do_normalize": False}, _Waveform)
    records = {"Wav2Vec2": _Waveform, "Whisper": _Whisper}
    if kind not in records:
        raise unknown_kind(file, kind, records, _ADVICE)
    refuse_unknown(file, stated, (*records[kind].__struct_fields__, *_DERIVED), _ADVICE)
    settings = converted(file, stated, records[kind])
    if isinstance(settings, _Whisper) and settings.dither:
        raise not_implemented(file, f"the setting dither = {settings.dither}", _ADVICE)
    return settings


def _log_mel(values: Array, settings: _Whisper) -> Array:
    """Whisper's features, as [bands, frames]: (log10 of the mel power + 4) / 4, with a floor 80 dB under the peak."""
    size = settings.n_fft
    centred = np.pad(values.astype(np.float64), size // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(centred, size)[:: settings.hop_length][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(size + 1)[:-1])) ** 2
    logs = np.log10(np.maximum(_mel_filters(settings) @ power.T, 1e-10))
    return ((np.maximum(logs, logs.max() - 8) + 4) / 4).astype(np.float32)


def _mel_filters(settings: _Whisper) -> Array:
    """Triangles of equal area, as [bands, bins]. Slaney's scale has 15 mels up to 1 kHz, then 27 a factor of 6.4."""
    highest_mel = 15 + 27 * np.log(_HIGHEST_MEL_HZ / 1000) / np.log(6.4)
    mels = np.linspace(0, highest_mel, settings.feature_size + 2)
    corners_hz = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    bins_hz = np.linspace(0, settings.sampling_rate // 2, settings.n_fft // 2 + 1)
    triangles = np.lib.stride_tricks.sliding_window_view(corners_hz, 3)
    return np.array([np.interp(bins_hz, corners, [0, 2 / (corners[2] - corners[0]), 0]) for corners in triangles])
