"""Runs IR models on OpenVINO's CPU plugin."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from qinspect.engines.base import CutSession, Engine, Kernel, ProfiledSession, RunOptions, Session, Switches
from qinspect.engines.openvino.cut import OpenVinoCutSession
from qinspect.engines.openvino.kernels import ProfiledOpenVinoSession, kernels
from qinspect.engines.openvino.session import OpenVinoSession
from qinspect.engines.openvino.switches import switched_session
from qinspect.engines.openvino.u8s8 import offset_session, u8s8_layers
from qinspect.model.graph import Layer, Tensor


class OpenVinoEngine(Engine):
    def open(self, keys: Collection[str], options: RunOptions) -> Session:
        return OpenVinoSession(self.graph, keys, options)

    def _open_cut(self, given: Sequence[Tensor], wanted: Sequence[Tensor], threads: int) -> CutSession:
        return OpenVinoCutSession(self.graph, given, wanted, threads)

    @cached_property
    def switchable(self) -> frozenset[str]:
        return frozenset(name for name, tensor in self.graph.quantized.items() if not tensor.scope)

    def open_switched(self, switches: Switches, keys: Collection[str], options: RunOptions) -> Session:
        return switched_session(self.graph, switches, keys, options)

    @cached_property
    def kernels(self) -> Mapping[Layer, Kernel]:
        return kernels(self.graph)

    def open_profiled(self) -> ProfiledSession:
        return ProfiledOpenVinoSession(self.graph)

    def u8s8_layers(self, layers: Sequence[Layer]) -> list[Layer]:
        return u8s8_layers(layers, self.kernels) if layers else []

    def open_offset(self, layers: Sequence[Layer], keys: Collection[str], options: RunOptions) -> Session:
        return offset_session(self.graph, layers, keys, options)
