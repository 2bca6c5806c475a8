"""Parameters that stay in the file, and are decoded a few rows at a time whenever a layer uses them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from qinspect.model.graph import Tensor
from qinspect.model.packed import Packed, row_slices
from qinspect_kernels.blocks.rows import widen

_PIECE_VALUES = 1 << 22
"""A piece takes 16 MB as float32, which the allocator reuses, and is large enough to multiply at full speed."""

Rounding = Callable[[torch.Tensor], torch.Tensor]
OnGradient = Callable[[torch.Tensor], None]
Watcher = Callable[["Matrix", torch.Tensor, torch.Tensor], OnGradient | None]
"""Takes a matrix with its input and its result, and gives what to call with the gradient of that result."""


@dataclass(frozen=True, eq=False)
class Part:
    """A run of rows of one of the file's tensors, whose last dimension gives the columns."""

    tensor: Tensor
    rows: range
    order: torch.Tensor | None = None
    """For each of the model's rows, the stored row, where the converter has moved them."""

    @staticmethod
    def whole(tensor: Tensor, order: torch.Tensor | None = None) -> Part:
        return Part(tensor, range(prod((tensor.static_shape or ())[:-1])), order)

    @property
    def columns(self) -> int:
        return (self.tensor.static_shape or (1,))[-1]

    def read(self, start: int, stop: int) -> torch.Tensor:
        """These rows of the part, as they are stored, in float32."""
        rows = slice(self.rows.start + start, self.rows.start + stop)
        if isinstance(self.tensor.quantizer, Packed):
            values = self.tensor.quantizer.decode(rows)
        else:
            values = widen(self.tensor.reals().reshape(-1, self.columns)[rows])
        return torch.from_numpy(np.require(values, requirements="W"))

    def pieces(self) -> Iterator[tuple[slice, torch.Tensor]]:
        for rows in row_slices(len(self.rows), self.columns, _PIECE_VALUES):
            yield rows, self.read(rows.start, rows.stop)

    def values(self) -> torch.Tensor:
        """All its rows, in the model's order."""
        stored = self.read(0, len(self.rows))
        return stored if self.order is None else stored[self.order]

    def times(self, x: torch.Tensor, along_rows: bool) -> torch.Tensor:
        """x @ stored if x runs along the rows, and otherwise x @ stored.T."""
        if not along_rows:
            return _joined([linear(x, piece) for _, piece in self.pieces()])
        products = (linear(x[..., rows], piece.T) for rows, piece in self.pieces())
        total = next(products)
        for product in products:
            total += product
        return total


def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """x @ weight.T, by oneDNN where torch has it. On AMD's CPUs that is twice as fast as torch's own choice, MKL."""
    if not torch.backends.mkldnn.is_available():
        return functional.linear(x, weight)
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


def _joined(results: list[torch.Tensor]) -> torch.Tensor:
    return results[0] if len(results) == 1 else torch.cat(results, -1)


class _Product(torch.autograd.Function):
    """A product whose backward pass decodes the weight again, so that no weight is kept."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, part: Part, along_rows: bool) -> torch.Tensor:
        context.part = part
        context.along_rows = along_rows
        return part.times(x, along_rows)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return context.part.times(gradient, not context.along_rows), None, None


@dataclass(eq=False)
class Matrix:
    """One layer's weight, or one expert's. Its parts' rows follow each other."""

    key: tuple[str, int]
    """The parameter's name in Transformers, and the expert's number or 0. It is the same in every format."""
    parts: tuple[Part, ...]
    inputs_along_rows: bool = False
    """It is stored as [inputs, outputs], as GPT-2's are. Then it has one part."""
    round_input: Rounding | None = None
    watcher: Watcher | None = field(default=None, repr=False)
    alter: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] | None = field(default=None, repr=False)
    """Takes the input and the result, and gives the result to go on with."""

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        """The layer's result without its bias. Integers look up rows."""
        result = self._product(x) if x.is_floating_point() else self._look_up(x)
        if self.alter is not None:
            result = self.alter(x, result)
        if self.watcher is not None and torch.is_grad_enabled():
            with torch.no_grad():
                on_gradient = self.watcher(self, x.detach(), result.detach())
            if on_gradient is not None:
                result = result if result.requires_grad else result.requires_grad_().clone()
                result.register_hook(on_gradient)
        return result

    def _product(self, x: torch.Tensor) -> torch.Tensor:
        if self.round_input is not None:
            x = self.round_input(x)
        results = []
        for part in self.parts:
            result = _Product.apply(x, part, self.inputs_along_rows)
            results.append(result if part.order is None else result.gather(-1, part.order.expand_as(result)))
        return _joined(results)

    def _look_up(self, tokens: torch.Tensor) -> torch.Tensor:
        (part,) = self.parts
        rows, places = tokens.unique(return_inverse=True)
        return torch.cat([part.read(row, row + 1) for row in rows.tolist()])[places]

    def by_part(self, result: torch.Tensor) -> Iterator[tuple[Part, torch.Tensor]]:
        """Each part with its own columns of a result, in the order in which the file has its rows."""
        sizes = [len(part.rows) for part in self.parts] if len(self.parts) > 1 else [result.shape[-1]]
        for part, share in zip(self.parts, result.split(sizes, -1), strict=True):
            yield part, share if part.order is None else share[..., part.order.argsort()]


class LazyWeight(torch.Tensor):
    """Stands in for a parameter. Products and look-ups go to its matrices, and any other use decodes it whole."""

    matrices: tuple[Matrix, ...]
    """One, or one for each expert."""
    is_conv1d: bool
    """It belongs to GPT-2's kind of layer, or to gpt-oss's experts, which compute bias + x @ weight."""

    @staticmethod
    def __new__(cls: type[LazyWeight], shape: torch.Size, matrices: tuple[Matrix, ...], is_conv1d: bool) -> LazyWeight:
        weight = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=torch.float32)
        weight.matrices = matrices
        weight.is_conv1d = is_conv1d
        return weight

    def decoded(self) -> torch.Tensor:
        values = torch.cat([part.values() for matrix in self.matrices for part in matrix.parts])
        is_flipped = self.is_conv1d and not self.matrices[0].inputs_along_rows
        return values.reshape(*self.shape[:-2], self.shape[-1], -1).mT if is_flipped else values.reshape(self.shape)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            match args:
                case (x, LazyWeight(is_conv1d=False) as weight, *rest) if function is functional.linear:
                    bias = rest[0] if rest else (kwargs or {}).get("bias")
                    result = weight.matrices[0](x)
                    return result if bias is None else result + bias
                case (tokens, LazyWeight() as weight, *_) if function is functional.embedding:
                    return weight.matrices[0](tokens)
                case (bias, x, LazyWeight(is_conv1d=True) as weight) if function is torch.addmm:
                    return weight.matrices[0](x) + bias
                case (x, LazyWeight(is_conv1d=True, ndim=2) as weight) if function is torch.Tensor.matmul:
                    return weight.matrices[0](x)
                case (LazyWeight(ndim=3) as weight, int() | torch.Tensor(ndim=0) as expert) if (
                    function is torch.Tensor.__getitem__
                ):
                    return LazyWeight(weight.shape[1:], (weight.matrices[int(expert)],), weight.is_conv1d)
            return function(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(LazyWeight, LazyWeight.decoded, (args, kwargs or {}))
        return function(*args, **kwargs)
