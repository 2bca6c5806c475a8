"""Runs ONNX models in onnxruntime."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from qinspect.engines.base import CutSession, Engine, Kernel, ProfiledSession, RunOptions, Session, Switches
from qinspect.engines.onnxruntime.cut import OnnxCutSession
from qinspect.engines.onnxruntime.kernels import kernels
from qinspect.engines.onnxruntime.profile import ProfiledOnnxSession
from qinspect.engines.onnxruntime.session import OnnxSession
from qinspect.engines.onnxruntime.switches import SwitchedSession
from qinspect.engines.onnxruntime.u8s8 import u8s8_layers, with_offsets
from qinspect.formats.onnx.rewrite import rewritable
from qinspect.model.graph import Layer, Tensor
from qinspect.model.quantizers import Affine


class OnnxRuntimeEngine(Engine):
    pairs_span_taps = True

    def open(self, keys: Collection[str], options: RunOptions) -> Session:
        return OnnxSession(self.graph, keys, options)

    def _open_cut(self, given: Sequence[Tensor], wanted: Sequence[Tensor], threads: int) -> CutSession:
        return OnnxCutSession(self.graph, given, wanted, threads)

    @cached_property
    def switchable(self) -> frozenset[str]:
        quantized = self.graph.quantized
        return frozenset(name for name in rewritable(self.graph) if isinstance(quantized[name].quantizer, Affine))

    def open_switched(self, switches: Switches, keys: Collection[str], options: RunOptions) -> Session:
        return SwitchedSession(self.graph, switches, keys, options)

    @cached_property
    def kernels(self) -> Mapping[Layer, Kernel]:
        return kernels(self.graph)

    def open_profiled(self) -> ProfiledSession:
        return ProfiledOnnxSession(self.graph)

    def u8s8_layers(self, layers: Sequence[Layer]) -> list[Layer]:
        return u8s8_layers(layers, self.kernels) if layers else []

    def open_offset(self, layers: Sequence[Layer], keys: Collection[str], options: RunOptions) -> Session:
        return OnnxSession(self.graph, keys, options, with_offsets(self.graph, layers))
