"""Runs IR models on OpenVINO's CPU plugin."""

from collections.abc import Collection
from functools import cached_property

from qinspect.engines.base import Engine, RunOptions, Session, Switches
from qinspect.engines.openvino.session import OpenVinoSession
from qinspect.engines.openvino.switches import switched_session


class OpenVinoEngine(Engine):
    def open(self, keys: Collection[str], options: RunOptions) -> Session:
        return OpenVinoSession(self.graph, keys, options)

    @cached_property
    def switchable(self) -> frozenset[str]:
        return frozenset(name for name, tensor in self.graph.quantized.items() if not tensor.scope)

    def open_switched(self, switches: Switches, keys: Collection[str], options: RunOptions) -> Session:
        return switched_session(self.graph, switches, keys, options)
