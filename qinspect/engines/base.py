"""What every engine offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Protocol

from qinspect.errors import FileError, MissingExtra, RunError
from qinspect.model.graph import Graph, Layer, Tensor, Values
from qinspect.model.quantizers import Limits

Switches = Mapping[str, Limits | None]
"""By tensor name, the bounds that still apply when the tensor is left in float."""


@dataclass(frozen=True)
class RunOptions:
    threads: int
    optimize: bool = False
    """Let the runtime fuse layers, as it does in deployment. Off, it computes what the file says."""
    for_speed: bool = False
    """Allow the runtime's default shortcuts whose results depend on the CPU, since only its speed is asked for."""


ONE_THREAD = RunOptions(threads=1)
ONE_DEPLOYED_THREAD = RunOptions(threads=1, optimize=True, for_speed=True)


@dataclass(frozen=True)
class Kernel:
    """What a runtime computes a dense or convolution layer with."""

    name: str
    operands: tuple[str, ...]
    """The types of the input and of the weights, such as "uint8" or "float"."""
    integer: bool


@dataclass(frozen=True)
class TimedStep:
    """One node of an optimized model, with its least time in the profiled runs."""

    name: str
    kernel: str
    time_ms: float
    product: Layer | None = None
    """The dense or convolution layer that it computes."""
    code: str | None = None
    """The runtime's name for the code that it chose on this host."""


class Session(Protocol):
    """A loaded model. Raises RunError when the runtime refuses."""

    runtime: str
    """The runtime's name and version, and the kernel set where there is a choice."""
    arithmetic: str
    """The name of the integer arithmetic that the runtime follows."""

    def run(self, feed: Values) -> Values:
        """Run one batch from a fresh state. Both mappings are by `Tensor.key`, and hold arrays as stored.

        The result has the model's outputs, and those of the session's keys that the runtime can capture. Later runs
        leave it unchanged.
        """
        ...


class ProfiledSession(Session, Protocol):
    def end_profile(self) -> list[TimedStep]:
        """The steps of the runs so far, or none if the runtime has no profiler. Later runs are not profiled."""
        ...


class CutSession(Session, Protocol):
    """A loaded part of a model. `run` ignores the keys that it does not need, and returns only the wanted tensors."""

    needs: frozenset[str]
    """The keys that `run` reads: some of the given ones, and some of the model's inputs."""


class Engine(ABC):
    """A way to run one model. Making an engine loads no runtime; opening a session does."""

    optimizes = True
    """Whether `RunOptions.optimize` can change what it computes."""

    pairs_span_taps = False
    """Whether its u8 x s8 convolution pairs the last of an odd number of channels with the next tap's first."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @property
    def joins_batches(self) -> bool:
        """Whether batches that are joined on their first axis give each sample, bit for bit, what it gets alone.

        If so, every activation has the samples on its first axis, and a fixed size on the others.
        """
        return False

    @abstractmethod
    def open(self, keys: Collection[str], options: RunOptions) -> Session:
        """Load the model to capture the tensors with these keys. Call it in a child process: runtimes can crash."""

    def open_cut(self, given: Collection[str], wanted: Collection[str], options: RunOptions) -> CutSession:
        """Load only the part of the model that computes the `wanted` activations from `given` ones and the inputs.

        Every reader of a given tensor reads the fed value. A key in both is still computed by its own producer, so with
        `given == wanted` one run recomputes every layer from the fed values. Arrays are as `open` returns them. It
        computes what the file says whatever `options.optimize` is, and no CPU saturates pairs of products.
        Raises RunError.
        """
        try:
            return self._open_cut(_tensors_at(self.graph, given), _tensors_at(self.graph, wanted), options.threads)
        except MissingExtra:
            raise
        except FileError as error:
            raise RunError(str(error)) from error

    def _open_cut(self, given: Sequence[Tensor], wanted: Sequence[Tensor], threads: int) -> CutSession:
        raise FileError(self.graph.path, "a part of it cannot be run alone")

    @property
    def switchable(self) -> frozenset[str]:
        """The names of the quantized tensors that this engine can leave in float."""
        return frozenset()

    def open_switched(self, switches: Switches, keys: Collection[str], options: RunOptions) -> Session:
        """Load the model with one more input for each of these switchable tensors, named by its `switch_key`.

        For an activation, that input is a boolean, and False leaves the tensor in float. For a constant, it is the
        values to use.
        """
        raise FileError(self.graph.path, "its quantizers cannot be left in float")

    @property
    def kernels(self) -> Mapping[Layer, Kernel] | None:
        """The kernel that the runtime gives each dense and convolution layer on x86. None if no runtime is involved.

        A layer is missing if the runtime fused it beyond recognition. Raises RunError.
        """
        return None

    def open_profiled(self) -> ProfiledSession:
        """Load the model as it is deployed, on one thread, with the runtime's profiler on."""
        raise FileError(self.graph.path, "its speed cannot be measured")

    def u8s8_layers(self, layers: Sequence[Layer]) -> list[Layer] | None:
        """Those of these layers that the runtime gives to a u8 x s8 kernel on x86, or None if that is not known."""
        return None

    def open_offset(self, layers: Sequence[Layer], keys: Collection[str], options: RunOptions) -> Session:
        """Load the model so that no CPU saturates these layers, with one more input for each, named by `offset_key`.

        That input is float32, has the rank of the layer's output, and is added to that output as it is stored.
        """
        raise FileError(self.graph.path, "nothing can be added to its layers' outputs")


def values_per_sample(tensor: Tensor) -> int:
    """How many values one sample has in an activation of an engine that `joins_batches`."""
    return prod(size.low for size in (tensor.shape or ())[1:])


def offset_key(layer: Layer) -> str:
    return f"{layer.outputs[0].key}/offset"


def switch_key(name: str) -> str:
    return f"{name}/switch"


def _tensors_at(graph: Graph, keys: Collection[str]) -> list[Tensor]:
    """The tensors at which a model is to be cut, in the graph's order. Raises RunError if one cannot be reached."""
    asked = set(keys)
    tensors = [tensor for tensor in graph.tensors if tensor.key in asked]
    if unknown := asked.difference(tensor.key for tensor in tensors):
        raise RunError(f"{graph.path} has no tensor with the key {min(unknown)!r}")
    if inner := next((tensor for tensor in tensors if tensor.scope), None):
        raise RunError(f"{graph.path} cannot be cut at {inner.name!r}, which is inside the subgraph {inner.scope!r}")
    return tensors


def needed_values(graph: Graph, needs: Collection[str], feed: Values) -> Values:
    """The arrays that a part of the model reads. Raises RunError if one is missing."""
    if missing := [key for key in needs if key not in feed]:
        name = _tensors_at(graph, missing)[0].name
        raise RunError(f"this part of {graph.path} needs the values of {name!r}, which were not given")
    return {key: feed[key] for key in needs}


def computed_tensors(graph: Graph, keys: Collection[str]) -> list[Tensor]:
    """The results of the main graph's layers that have these keys.

    A resource handle, which has no storage type, is left out: reading one crashes LiteRT.
    """
    results = (tensor for layer in graph.layers for tensor in layer.outputs)
    return [tensor for tensor in results if tensor.key in keys and tensor.storage and not tensor.scope]


def keeps_state(graph: Graph) -> bool:
    """Whether a TFLite model needs a new interpreter for each run, since a reset leaves resource variables alone."""
    return any(layer.op == "ASSIGN_VARIABLE" for layer in graph.layers)
