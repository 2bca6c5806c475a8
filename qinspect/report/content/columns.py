"""The tables of tensors and outputs, for every format that people read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from qinspect.model import judge
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.order import has_kl_shares
from qinspect.report.content.shares import loss_shares
from qinspect.wording import UNMEASURED, cosine, decibels, number, percent, span


def _word(text: str | None) -> str:
    return text or UNMEASURED


class Column(NamedTuple):
    title: str
    value: Callable[[Any], Any]
    """None if it was not measured."""
    show: Callable[[Any], str] = _word
    guide: str = ""
    brief: bool = True
    """It is kept where room is short."""
    is_verbatim: bool = False
    """It quotes the user's text, in which every space counts."""

    @property
    def is_text(self) -> bool:
        return self.show is _word

    def text(self, row: Any) -> str:
        return self.show(self.value(row))


def full_name(tensor: TensorResult) -> str:
    """A tensor's name by its layer, if it has one, with the file's name beside it."""
    return f"{tensor.label} ({tensor.name})" if tensor.label else tensor.name


def levels_used(tensor: TensorResult) -> int | None:
    source = tensor.local or tensor.observed
    return source.levels_used if source else None


def _range(limits: tuple[float, float] | None) -> str:
    return UNMEASURED if limits is None else span(*limits)


_TENSORS = (
    Column("tensor", lambda t: t.name),
    Column("finding", lambda t: t.severity),
    Column("role", lambda t: t.role, brief=False),
    Column("type", lambda t: t.dtype),
    Column("per", lambda t: t.granularity, brief=False),
    Column("depth", lambda t: t.depth, number, "Its position in the model.", brief=False),
    Column("range", lambda t: t.range, _range, "The real values that the quantizer can give.", brief=False),
    Column("SQNR", lambda t: t.local and t.local.sqnr_db, decibels, GUIDE["sqnr"]),
    Column("accum.", lambda t: t.accumulated and t.accumulated.sqnr_db, decibels, GUIDE["accumulated"]),
    Column("clipped", lambda t: t.local and t.local.clipped, percent, GUIDE["clipped"]),
    Column("zeroed", lambda t: t.local and t.local.zeroed, percent, GUIDE["zeroed"]),
    Column("levels", levels_used, number, GUIDE["levels"], brief=False),
    Column("spare bits", lambda t: t.replay and t.replay.spare_bits, number, GUIDE["accumulators"], brief=False),
    Column("bits", lambda t: t.storage and t.storage.bits_per_weight, number, "Bits per weight, scales included."),
    Column("entropy", lambda t: t.storage and t.storage.code_entropy_bits, number, GUIDE["storage"]),
)
_OUTPUTS = (
    Column("output", lambda o: o.name),
    Column("kind", lambda o: o.kind if o.basis else None),
    Column("grade", judge.grade),
    Column("SQNR", judge.judged_sqnr_db, decibels),
    Column("cosine", lambda o: o.cosine, cosine),
    Column("max error", lambda o: o.max_error, number),
    Column("KL", lambda o: o.kl, number),
    Column("top-1 agreement", lambda o: o.top1_agreement, percent),
    Column("accuracy", lambda o: o.accuracy, percent),
    Column("perplexity", lambda o: o.perplexity, number),
)


def filled(columns: Sequence[Column], rows: Sequence[Any]) -> list[Column]:
    return [column for column in columns if any(column.value(row) is not None for row in rows)]


def impact_column(inspection: Inspection) -> Column:
    """Each tensor's share of the loss at the outputs, which for a checkpoint run on text is the KL."""
    shares = loss_shares(inspection)
    title, guide = ("share of KL", "kl_share") if has_kl_shares(inspection) else ("impact", "impact")
    return Column(title, lambda tensor: shares.get(tensor.name), percent, GUIDE[guide])


def tensor_columns(inspection: Inspection, *, brief: bool) -> list[Column]:
    """The columns that have a value. `brief` keeps only the main ones, unless none of those is a measurement."""
    columns = filled((*_TENSORS, impact_column(inspection)), inspection.tensors) or [_TENSORS[0]]
    if inspection.is_checkpoint:
        columns = [each._replace(guide=GUIDE["weight_sqnr"]) if each.title == "SQNR" else each for each in columns]
    kept = [column for column in columns if column.brief]
    return kept if brief and not all(column.is_text for column in kept) else columns


def with_full_names(columns: Sequence[Column]) -> list[Column]:
    """The same tensor columns, with each weight named by its layer as well as by the file."""
    return [columns[0]._replace(value=full_name), *columns[1:]]


def output_columns(inspection: Inspection) -> list[Column]:
    return filled(_OUTPUTS, inspection.outputs)


def cells(columns: Sequence[Column], rows: Sequence[Any]) -> list[list[str]]:
    """The heading, then a line for each row."""
    return [[column.title for column in columns], *([column.text(row) for column in columns] for row in rows)]
