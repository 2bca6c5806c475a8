"""The float model that a rebuild starts from: the reference, in the model's format and in float32."""

from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from qinspect import formats
from qinspect.analysis.study.study import Study
from qinspect.engines.openvino.converting import save_as_ir
from qinspect.model.graph import Graph


def rebuild_source(study: Study, scratch: Path) -> Study:
    """The study, with a converted copy of its reference where a recipe cannot be written into the reference itself."""
    reference = study.reference
    assert reference is not None
    is_other_format = reference.format != study.graph.format
    if not is_other_format and not _needs_widening(study.graph, reference):
        return study
    path = Path(mkdtemp(dir=scratch)) / f"{reference.path.stem}{'.xml' if is_other_format else reference.path.suffix}"
    if is_other_format:
        save_as_ir(reference, path)
    else:
        formats.save_as_float32(reference, path)
    converted = Study(replace(study.spec, reference=path))
    converted.graph = study.graph
    return converted


def _needs_widening(graph: Graph, reference: Graph) -> bool:
    """Whether the reference has float16 that a recipe cannot use, and the model takes and gives no float16."""
    ends = (*graph.inputs, *graph.outputs)
    if not formats.can_be_widened(reference) or any(tensor.storage == "float16" for tensor in ends):
        return False
    return any(tensor.is_constant and tensor.storage == "float16" for tensor in reference.tensors)
