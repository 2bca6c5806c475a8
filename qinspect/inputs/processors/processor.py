"""Gives what a tokenizer or a preprocessor makes of a sample to the model's inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs.decoders import can_fill
from qinspect.inputs.demands import batched_inputs, fits, wanted
from qinspect.inputs.images import image_layout, with_channels
from qinspect.inputs.layout import Processed, Record
from qinspect.inputs.processors.folder import PREPROCESSOR_FILES, TOKENIZER_FILES, Folder
from qinspect.inputs.processors.pictures import ImageProcessor
from qinspect.inputs.processors.tokens import TextProcessor
from qinspect.inputs.processors.waves import SoundProcessor
from qinspect.inputs.roles import InputRole, role_of, token_input
from qinspect.inputs.values import usual_scaling
from qinspect.model.graph import Graph, Tensor
from qinspect.model.request import Preprocessing
from qinspect.model.sizes import ANY
from qinspect_kernels.number_types import Array

Made = Mapping[InputRole | None, Array]
"""One sample's arrays by role, with no batch axis. The pixels or the sound have None."""


class Processor:
    """Makes records of text, images and sound. A folder's file is read only when the first sample needs it."""

    def __init__(self, graph: Graph, folder: Folder, preprocessing: Preprocessing) -> None:
        self._graph = graph
        self._inputs = graph.inputs
        self._folder = folder
        self._has_options = preprocessing != Preprocessing()
        self._used: list[TextProcessor | ImageProcessor | SoundProcessor] = []
        self._remarks: dict[str, None] = {}

    @property
    def steps(self) -> list[str]:
        """A phrase for what was done so far, and for a processor that was left out."""
        if self._folder.is_given and not self._used and not self._remarks:
            return [f"the processor in {self._folder.places[0]} was not used, as the inputs are numbers already"]
        return [*(each.description for each in self._used), *self._remarks]

    def text_record(self, path: Path, texts: tuple[str, ...], others: Mapping[str, Any]) -> Record:
        tokens, process = self._for_text(path)
        if len(texts) > 1:
            self._remarks["two texts to a sample, as a pair"] = None
        return self._record(path, tokens, ("mask", "segments"), lambda: _as_made(process(path, *texts)), others)

    def image_record(self, path: Path) -> Record | None:
        """An image as its preprocessor prepares it. None if none applies, so that it is only stretched and scaled."""
        process = self._for_images
        if process is None:
            return None
        tensor = self._main_input(path, "an image")

        def make() -> Made:
            values = process(path)
            sides = values.shape[1:] if process.is_channels_first else values.shape[:2]
            return {None: values, "pixel_mask": np.ones(sides, np.int64)}

        return self._record(path, tensor, ("pixel_mask",), make, {})

    def sound_record(self, path: Path) -> Record:
        tensor = self._main_input(path, "sound")
        process = self._for_sound(path, tensor)
        return self._record(path, tensor, ("mask",), lambda: dict(zip((None, "mask"), process(path), strict=True)), {})

    def _opened(self, kind: type) -> Any:
        return next((each for each in self._used if isinstance(each, kind)), None)

    def _for_text(self, path: Path) -> tuple[Tensor, TextProcessor]:
        tokens = token_input(self._inputs)
        if tokens is None:
            raise FileError(path, f"it holds text, but the model takes {wanted(self._inputs)}, and no tokens")
        if self._opened(TextProcessor) is None:
            file = self._folder.find(*TOKENIZER_FILES)
            if file is None:
                place = self._folder.places[0] if self._folder.is_given else "the model's folder"
                raise FileError(
                    path, f"text needs a tokenizer.json, and {place} has none; give its folder as --processor"
                )
            self._used.append(TextProcessor(self._folder, file, tokens.shape[-1] if tokens.shape else ANY))
        return tokens, self._opened(TextProcessor)

    @cached_property
    def _for_images(self) -> ImageProcessor | None:
        file = self._preprocessor_file()
        if file is None:
            return None
        if self._has_options and self._folder.is_given:
            raise FileError(file, "it says how to scale pixels; leave out --processor, or --mean, --std and the order")
        if self._has_options:
            self._remarks[f"{file} was not used, as --mean, --std or a channel order was given"] = None
            return None
        tensor = self._main_input(file, "an image")
        usual = None if self._folder.is_given else usual_scaling(self._graph, tensor)
        if usual == (0, 1):
            self._remarks[f"{file} was not used, as the model takes plain pixels"] = None
            return None
        layout = image_layout(with_channels(tensor))
        if layout is None:
            raise FileError(file, f"the shape of {wanted([tensor])} does not say how to lay out an image")
        process = ImageProcessor(self._folder, file, layout)
        if usual is not None and not process.scales_as(*usual):
            self._remarks[f"{file} was not used, as the input is quantized to another range than it gives"] = None
            return None
        self._used.append(process)
        return process

    def _for_sound(self, path: Path, tensor: Tensor) -> SoundProcessor:
        if self._opened(SoundProcessor) is None:
            sizes = tensor.shape or ()
            lengths = [size for size in sizes[len(sizes) > 1 :] if size.exact != 1]
            process = SoundProcessor(self._folder, self._preprocessor_file(), lengths[0] if lengths else ANY)
            if len(lengths) > 1 and not process.makes_spectrograms:
                cause = f"the model takes {wanted([tensor])}, which is no waveform"
                raise FileError(path, f"{cause}; give the --processor that makes its features, or save them as arrays")
            self._used.append(process)
        return self._opened(SoundProcessor)

    def _preprocessor_file(self) -> Path | None:
        file = self._folder.find(*PREPROCESSOR_FILES)
        if file is None and self._folder.is_given:
            raise FileError(self._folder.places[0], "it has no preprocessor_config.json, which images and sound need")
        return file

    def _main_input(self, origin: Path, data: str) -> Tensor:
        """The input for the pixels or the sound, which is the only one with no other role."""
        plain = [tensor for tensor in self._inputs if role_of(tensor) is None]
        if len(plain) != 1:
            raise self._not_enough(origin, data)
        return plain[0]

    def _not_enough(self, origin: Path, data: str) -> FileError:
        cause = f"the model takes {wanted(self._inputs)}, and {data} alone does not give these"
        return FileError(origin, f"{cause}; use a .npz with an array for each input")

    def _record(
        self,
        path: Path,
        main: Tensor,
        roles: tuple[InputRole, ...],
        make: Callable[[], Made],
        others: Mapping[str, Any],
    ) -> Record:
        """A sample that is made when its turn comes. `roles` are those that `make` gives beside the main input's."""
        once = cache(make)
        makers: dict[Tensor, Callable[[], Array]] = {main: lambda: once()[None]}
        for tensor in self._inputs:
            if (role := role_of(tensor)) in roles:
                makers[tensor] = partial(_part, once, tensor)
            elif role == "decoder_tokens" and (start := self._folder.config.decoder_start_token_id) is not None:
                self._remarks[f"{tensor.name}: only the start token {start}"] = None
                makers[tensor] = partial(np.array, [start])
        if len(makers) < len(self._inputs) and not can_fill(self._inputs, makers):
            raise self._not_enough(path, "this file")
        layout = image_layout(main) if "pixel_mask" in roles else None
        has_batch = main in batched_inputs(self._inputs) and not (layout and "N" not in layout.axes)
        data = {
            tensor: Processed(partial(_fitted, path, tensor, maker, has_batch), whole=int(not has_batch))
            for tensor, maker in makers.items()
        }
        return Record(path, data, others)


def _as_made(tokenized: Mapping[InputRole, Array]) -> Made:
    return {None if role == "tokens" else role: array for role, array in tokenized.items()}


def _part(make: Callable[[], Made], tensor: Tensor) -> Array:
    role = role_of(tensor)
    if role == "pixel_mask" and tensor.shape and all(size.exact for size in tensor.shape[1:]):
        return np.ones([size.low for size in tensor.shape[1:]], np.int64)  # DETR resizes it, so exporters fix its size
    return make()[role]


def _fitted(origin: Path, tensor: Tensor, make: Callable[[], Array], has_batch: bool) -> Array:
    """One sample's array with the axes of size 1 that the input has."""
    values = make()
    values = values.astype(np.float32) if tensor.holds_codes else values
    if tensor.shape is None:
        return values[None]
    sizes = tensor.shape[has_batch:]
    shape = values.shape
    if values.ndim == 1 and sum(size.exact != 1 for size in sizes) == 1:
        shape = tuple(1 if size.exact == 1 else len(values) for size in sizes)
    if not fits(shape, sizes):
        raise FileError(origin, f"the model takes {wanted([tensor])}, but the processor gives {list(values.shape)}")
    return values.reshape((1, *shape) if has_batch else shape)
