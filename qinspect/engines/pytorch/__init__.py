"""Runs exported programs in torch, an operator at a time. `torch.export.load` would open the archive's pickles."""

from collections.abc import Collection
from functools import cached_property
from importlib.util import find_spec

from qinspect.engines.base import Engine, RunOptions, Session, Switches
from qinspect.errors import missing_extra


class PyTorchEngine(Engine):
    optimizes = False

    def open(self, keys: Collection[str], options: RunOptions) -> Session:
        return self.open_switched({}, keys, options)

    @cached_property
    def switchable(self) -> frozenset[str]:
        return frozenset(filter(self.graph.source.is_self_contained, self.graph.quantized))

    def open_switched(self, switches: Switches, keys: Collection[str], options: RunOptions) -> Session:
        if find_spec("torch") is None:
            raise missing_extra(self.graph.path, "running it", "torch")
        from qinspect.engines.pytorch.session import PyTorchSession

        return PyTorchSession(self.graph, switches, keys, options)
