"""A model with all that it is judged against."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qinspect import formats, rules
from qinspect.engines import Engine, engine_for
from qinspect.errors import FileError, NothingQuantized
from qinspect.model.encoded import EncodedGraph
from qinspect.model.graph import Graph, Tensor
from qinspect.model.request import StatedKind
from qinspect_kernels.number_types import Array

if TYPE_CHECKING:
    from qinspect.analysis.study.constants.weight import PairedWeight
    from qinspect.inputs import Batch
    from qinspect.rules import FileVerdict


@dataclass(frozen=True)
class StudySpec:
    """What another process needs to open the same study."""

    model: Path
    reference: Path | None = None
    resolver: str | None = None
    output_kinds: tuple[tuple[str, StatedKind], ...] = ()
    """The name and kind of each output that the user has stated one for."""
    imatrix: Path | None = None
    encodings: Path | None = None
    reference_encodings: Path | None = None
    """For a diff, in which the earlier build is the reference."""

    def absolute(self) -> StudySpec:
        """The same with absolute paths, for a process that has another working folder."""
        paths: dict[str, Any] = {name: path.absolute() for name, path in vars(self).items() if isinstance(path, Path)}
        return replace(self, **paths)


class Study:
    """A model, its reference, their pairing, the engines that run them, and the inputs.

    A process opens one study for a job, and hands it to every step. Each part is worked out when it is first used, so
    a process that only applies the rules never reads the reference.
    """

    def __init__(self, spec: StudySpec, inputs: Iterable[Batch] | None = None) -> None:
        self.spec = spec
        self.inputs = inputs
        self._verdicts: dict[str, FileVerdict] = {}

    @cached_property
    def graph(self) -> Graph:
        graph = formats.read(self.spec.model, self.spec.encodings)
        if not graph.quantized and graph.unread:
            raise FileError(graph.path, f"no quantized tensor could be read: {'; '.join(graph.unread)}")
        if not graph.quantized and isinstance(graph, EncodedGraph):
            flaws = "".join(f"; {flaw.tensor}: {flaw.message}" for flaw in graph.flaws[:1])
            raise FileError(graph.encodings, f"none of its entries quantizes a tensor{flaws}")
        quantizes_its_cache = any("kv_cache_scheme" in name for name in graph.metadata.values)
        if not graph.quantized and not quantizes_its_cache:
            raise NothingQuantized(graph.path, "nothing in it is quantized; a float model goes after --reference")
        return graph

    @cached_property
    def reference(self) -> Graph | None:
        return None if self.spec.reference is None else formats.read(self.spec.reference, self.spec.reference_encodings)

    @cached_property
    def pairs(self) -> Mapping[Tensor, Tensor]:
        """The reference's tensor for each of the model's that has one. Raises WrongReference."""
        from qinspect.analysis.study.constants.kinship import refuse_another_model
        from qinspect.analysis.study.matching import match

        if self.reference is None:
            return {}
        pairs = match(self.graph, self.reference)
        refuse_another_model(self.graph, self.reference, pairs)
        return pairs

    @cached_property
    def constants(self) -> Mapping[Tensor, PairedWeight]:
        """Each quantized constant, and each float one that has a twin, with its twin. Raises WrongReference."""
        from qinspect.analysis.study.constants.relation import related_weights

        is_network = any(tensor.is_constant or tensor.role == "activation" for tensor in self.graph.quantized.values())
        return related_weights(self.graph, self.reference, self.pairs if is_network else {})

    @cached_property
    def importance(self) -> Mapping[str, Array]:
        """The user's importance matrix, by weight. Empty if there is none."""
        if self.spec.imatrix is None:
            return {}
        from qinspect.formats.imatrix import read_imatrix

        return read_imatrix(self.spec.imatrix, self.graph)

    @cached_property
    def engine(self) -> Engine:
        return engine_for(self.graph, self.spec.resolver)

    @cached_property
    def reference_engine(self) -> Engine | None:
        return None if self.reference is None else engine_for(self.reference, self.spec.resolver)

    def original_values(self, tensor: Tensor) -> Array | None:
        """A quantized constant's values before rounding, in the model's own arrangement and scaling.

        None if the reference lacks them, or if the model's were rescaled or rotated in a way that cannot be undone.
        """
        from qinspect.analysis.study.constants.relation import original_values

        weight = self.constants.get(tensor)
        return None if weight is None else original_values(weight)

    def verdict(self, target: str) -> FileVerdict:
        """What the rules find in the file alone, for this target."""
        if target not in self._verdicts:
            self._verdicts[target] = rules.check_file(self.graph, target)
        return self._verdicts[target]


class EditedStudy(Study):
    """The study of an edited copy of a model. It shares the original's reference and pairing."""

    def __init__(self, original: Study, path: Path) -> None:
        spec = replace(original.spec, encodings=path) if original.spec.encodings else replace(original.spec, model=path)
        super().__init__(spec, original.inputs)
        self.graph = formats.read_copy(original.graph, path)
        self.reference = original.reference
        self._original = original

    @cached_property
    def pairs(self) -> Mapping[Tensor, Tensor]:
        """The twins of the quantized tensors and the outputs. Writers keep the first's names and the second's order."""
        before = self._original.graph
        originals = {
            tensor: before.quantized[name] for name, tensor in self.graph.quantized.items() if name in before.quantized
        }
        originals |= dict(zip(self.graph.outputs, before.outputs, strict=True))
        twins = self._original.pairs
        return {tensor: twins[original] for tensor, original in originals.items() if original in twins}

    def original_values(self, tensor: Tensor) -> Array | None:
        """The values of the original's constant of that name, since edits change no constant's scaling."""
        before = self._original.graph.quantized.get(tensor.name)
        return None if before is None else self._original.original_values(before)
