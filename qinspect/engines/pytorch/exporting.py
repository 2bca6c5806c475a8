"""Saves a user's live model and its reference as exported programs. It runs in the user's own process."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.utils import _pytree as pytree

from qinspect.errors import QinspectError


def save(live: Any, path: Path, like: Any) -> None:
    """Save an ExportedProgram or a module, which is exported for the inputs of `like`. Raises QinspectError."""
    try:
        torch.export.save(live if isinstance(live, ExportedProgram) else _exported(live, like), path)
    except QinspectError:
        raise
    except Exception as error:  # torch's exceptions share no base class
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise QinspectError(f"torch cannot export the {path.stem}: {cause}") from error


def _exported(module: torch.nn.Module, like: Any) -> ExportedProgram:
    traced, structure = _traced_inputs(module if _is_traced(module) else like)
    shapes = torch.export.ShapesCollection()
    examples = [_example(each, shapes) for each in traced]
    args, kwargs = pytree.tree_unflatten(examples, structure)
    return torch.export.export(module, tuple(args), kwargs, dynamic_shapes=shapes)


def _is_traced(module: Any) -> bool:
    return isinstance(module, torch.fx.GraphModule) and hasattr(module, "_in_spec")


def _traced_inputs(model: Any) -> tuple[list[Any], Any]:
    """The stand-ins for its inputs with which the model was exported, and how they nest in (args, kwargs)."""
    if not isinstance(model, ExportedProgram) and not _is_traced(model):
        raise QinspectError(
            "the module's inputs are unknown; give what convert_pt2e returned as the model, or an ExportedProgram"
        )
    traced = [node.meta["val"] for node in model.graph.find_nodes(op="placeholder")]
    structure = model.call_spec.in_spec if isinstance(model, ExportedProgram) else model._in_spec
    return traced[len(traced) - structure.num_leaves :], structure


def _example(traced: Any, shapes: Any) -> Any:
    """An input like the traced one. Its open sizes are noted in `shapes`."""
    if not isinstance(traced, torch.Tensor):
        return traced
    is_open = [isinstance(size, torch.SymInt) for size in traced.shape]
    sizes = [size.node.hint if opened else size for size, opened in zip(traced.shape, is_open, strict=True)]
    example = torch.zeros(sizes, dtype=traced.dtype, device=traced.device)
    shapes[example] = {axis: Dim.AUTO for axis, opened in enumerate(is_open) if opened}
    return example
