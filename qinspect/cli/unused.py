"""Warns of options that were typed but cannot take effect, given the rest of the command line.

An option that can never act on a command is left out of that command. One that acts only sometimes gets a row in
`_CASES`. It is a warning and not a refusal, since scripts pass one set of options to many commands and models.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from qinspect.model.request import sample_name


class Call(NamedTuple):
    """A parsed command line."""

    command: str
    values: Mapping[str, Any]
    """Each argument and option of the command, by its parameter's name."""

    def has(self, name: str) -> bool:
        return bool(self.values.get(name))

    @property
    def models(self) -> list[str]:
        single = [self.values[name] for name in ("model", "old", "new") if self.has(name)]
        return [*single, *self.values.get("models", ())]


def _opens_only_saved_reports(call: Call) -> bool:
    from qinspect.report.document import is_report

    return bool(call.models) and all(map(is_report, call.models))


def _opens_only_strict_reports(call: Call) -> bool:
    from qinspect.report.document import load_report

    if call.values["strict"] or not _opens_only_saved_reports(call):
        return False
    return all(load_report(model).strict for model in call.models)


def _opens_the_ui(call: Call) -> bool:
    """Whether the call opens the UI, where keys can still add inputs and a ranking."""
    return call.command == "ui" or call.has("ui")


def _has_no_inputs(call: Call) -> bool:
    has_inputs = call.has("inputs") or any(map(sample_name, call.models))
    return not has_inputs and not _opens_the_ui(call)


def _only_reads_files(call: Call) -> bool:
    return call.command == "check" and _has_no_inputs(call) and _has_no_reference(call)


def _has_no_reference(call: Call) -> bool:
    return not (
        call.has("reference") or call.has("encodings") or any(map(sample_name, call.models)) or _opens_the_ui(call)
    )


def _only_reads_one_file(call: Call) -> bool:
    return _only_reads_files(call) and len(_checked_models(call)) == 1


def _has_no_work_for_a_cluster(call: Call) -> bool:
    """Whether the call measures only a network's weights, which cannot be sent to workers as a checkpoint's are."""
    from qinspect.gate.discovery import is_checkpoint

    models = _checked_models(call) if call.command == "check" else list(map(Path, call.models))
    sends_whole_models = call.command == "check" and len(models) > 1
    return _has_no_inputs(call) and not sends_whole_models and not any(map(is_checkpoint, models))


def _scores_nothing(call: Call) -> bool:
    return call.command != "fix" and not call.has("rank") and not _opens_the_ui(call)


def _repairs_without_inputs(call: Call) -> bool:
    return call.command == "fix" and _has_no_inputs(call)


def _prints_a_diff(call: Call) -> bool:
    return call.command == "diff" and not _opens_the_ui(call)


def _has_no_baseline(call: Call) -> bool:
    from qinspect.gate.config import settings_for

    if call.has("baseline"):
        return False
    return not any(settings_for(model, call.values["config"], {}).baseline for model in _checked_models(call))


def _checked_models(call: Call) -> list[Path]:
    from qinspect.gate.discovery import models_at

    return [model for path in call.models for model in models_at(Path(path))]


def _plots_no_tensors(call: Call) -> bool:
    from qinspect.report.export import SUFFIXES_WITH_HISTOGRAMS

    return not any(Path(path).suffix.lower() in SUFFIXES_WITH_HISTOGRAMS for path in call.values["output"] or ())


def _prints_no_text(call: Call) -> bool:
    return call.has("output") or call.has("ui") or call.values.get("format", "text") != "text"


class _Case(NamedTuple):
    options: tuple[str, ...]
    applies: Callable[[Call], bool]
    """Asked only if one of the options was typed."""
    reason: str
    """Completes "--option has no effect"."""


_FOR_THE_INPUTS = ("max_samples", "mean", "std", "channel_order", "labels", "output_kind", "processor")
_FOR_MEASURING = ("reference", "inputs", "resolver", "rank", "score", "scheduler", "timeout", "device", "dumps")
_FOR_RULES = ("target", "min_sqnr", "max_clipped", "min_cosine", "max_kl", "min_agreement")
_TOLERANCES = ("tolerance_db", "tolerance_share")

_CASES = (
    _Case(
        (*_FOR_THE_INPUTS, *_FOR_MEASURING, "imatrix", "encodings", *_FOR_RULES),
        _opens_only_saved_reports,
        "on a saved report; give the model itself",
    ),
    _Case(("strict",), _opens_only_strict_reports, "on a report that was saved in strict mode"),
    _Case(_FOR_THE_INPUTS, _has_no_inputs, "without --inputs"),
    _Case(("resolver",), lambda call: call.command != "extract" and _has_no_inputs(call), "without --inputs"),
    _Case(("score", "trust_inputs"), _repairs_without_inputs, "without --inputs"),
    _Case(("imatrix",), _has_no_reference, "without --reference"),
    _Case(("timeout",), _only_reads_files, "without --inputs or --reference"),
    _Case(("scheduler",), _only_reads_one_file, "on one model without --inputs or --reference"),
    _Case(("scheduler",), _has_no_work_for_a_cluster, "without --inputs, unless the model is a checkpoint"),
    _Case(("rank", "score", "imatrix"), _prints_a_diff, "without --ui, since a diff does not compare impacts"),
    _Case(("score",), _scores_nothing, "without --rank"),
    _Case(("baseline", *_TOLERANCES), lambda call: call.has("write_baseline"), "with --write-baseline"),
    _Case(_TOLERANCES, _has_no_baseline, "without a baseline"),
    _Case(("all_histograms",), _plots_no_tensors, "without an HTML or PDF report"),
    _Case(("format",), _opens_the_ui, "with --ui"),
    _Case(("verbose",), _prints_no_text, "unless the results are printed as text"),
)


def unused_options(call: Call, typed: Mapping[str, str]) -> list[str]:
    """A sentence for each reason why typed options have no effect. `typed` gives their flags by parameter name."""
    remaining = dict(typed)
    sentences = []
    for case in _CASES:
        names = [name for name in remaining if name in case.options]
        if names and case.applies(call):
            flags = [remaining.pop(name) for name in names]
            sentences.append(f"{', '.join(flags)} {'has' if len(flags) == 1 else 'have'} no effect {case.reason}")
    return sentences
