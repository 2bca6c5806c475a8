"""The options that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Context, Option

from qinspect.cli.terminal import tell
from qinspect.cli.unused import Call, unused_options
from qinspect.model.request import OUTPUT_KINDS, Preprocessing, Request, ScoreName, numbers

if TYPE_CHECKING:
    from qinspect.gate.config import CheckSettings


def complete_rule(incomplete: str) -> list[str]:
    from qinspect.report.content.rulebook import rule_docs

    return [name for name in rule_docs() if name.startswith(incomplete)]


def _complete_target(incomplete: str) -> list[str]:
    from qinspect.backends.records import TARGETS

    return [name for name in TARGETS if name.startswith(incomplete)]


def option(metavar: str, help: str, **more: Any) -> Any:
    return Option(metavar=metavar, help=help, show_default=False, **more)


Model = Annotated[str, Argument(metavar="MODEL", help="A model file, a checkpoint's folder, or sample:NAME.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Show everything, however long.")]


@dataclasses.dataclass(frozen=True)
class StudyOptions:
    """What a model is compared with, run on and scored by. Every command that opens a model takes these."""

    reference: Annotated[str | None, option("FLOAT_MODEL", "The model before it was quantized.")] = None
    inputs: Annotated[
        str | None, option("DATA", "Arrays, images, sound or text to run: a file, folder or glob, or 'random'.")
    ] = None
    processor: Annotated[str | None, option("FOLDER", "A Hugging Face tokenizer or preprocessor for the inputs.")] = (
        None
    )
    encodings: Annotated[str | None, option("FILE", "Quantization parameters for a float ONNX model.")] = None
    labels: Annotated[
        str | None, option("NAME_OR_FILE", "The samples' right classes: an array among the inputs, or a file.")
    ] = None
    imatrix: Annotated[str | None, option("FILE", "llama.cpp's importance matrix, for a GGUF model.")] = None
    output_kind: Annotated[
        list[str] | None,
        option("NAME=KIND", f"Judge an output as {', '.join(OUTPUT_KINDS)}. Repeatable; also --output NAME=KIND."),
    ] = None
    max_samples: Annotated[int | None, option("N", "Use only the first N samples.", min=1)] = None
    mean: Annotated[str | None, option("M[,M,M]", "For images: subtract this from pixels in 0..255.")] = None
    std: Annotated[str | None, option("S[,S,S]", "For images: then divide by this.")] = None
    channel_order: Annotated[Literal["rgb", "bgr"], Option(case_sensitive=False, help="For images.")] = "rgb"
    target: Annotated[
        str | None, option("NAME", "The backend that will run the model.", autocompletion=_complete_target)
    ] = None
    score: Annotated[ScoreName, Option(help="How ranking and repair judge outputs.")] = "sqnr"
    resolver: Annotated[str | None, option("NAME", "Which of LiteRT's kernel sets runs a TFLite model.")] = None
    timeout: Annotated[float, Option(metavar="SECONDS", min=1, help="Stop a runtime that is silent this long.")] = 600
    config: Annotated[Path | None, option("FILE", "Settings to use in place of the nearest qinspect.toml.")] = None

    def settings(self, model: Path | str, **flags: Any) -> "CheckSettings":
        """The settings file's values for this model, overridden by those given as flags."""
        from qinspect.gate.config import settings_for

        return settings_for(model, self.config, {"target": self.target, "output": self.output_kind, **flags})

    def request_without_settings(self, model: Path | str) -> Request:
        """The request for this model, without the options that a settings file can also give."""
        return Request(
            model,
            self.reference,
            self.inputs,
            max_samples=self.max_samples,
            preprocessing=Preprocessing(numbers("--mean", self.mean), numbers("--std", self.std), self.channel_order),
            resolver=self.resolver,
            score=self.score,
            timeout_s=self.timeout,
            labels=self.labels,
            imatrix=self.imatrix,
            encodings=self.encodings,
            processor=self.processor,
        )

    def request(self, model: Path | str, settings: "CheckSettings | None" = None) -> Request:
        """The whole request for this model, under these settings or else its own."""
        return (settings or self.settings(model)).apply_to(self.request_without_settings(model))


@dataclasses.dataclass(frozen=True)
class JobOptions(StudyOptions):
    """The options of the commands that inspect a model: those of a study, and those that `fix` has no use for."""

    strict: Annotated[
        bool | None,
        Option("--strict/--no-strict", show_default=False, help="Fail on warnings; hide invalid ranges' figures."),
    ] = None
    rank: Annotated[bool, Option("--rank", help="Measure each quantizer's effect on the outputs.")] = False
    scheduler: Annotated[str | None, option("ADDRESS", "Spread the work over this Dask cluster.")] = None
    device: Annotated[
        str | None,
        option("NAME", "Compare each layer on qnn-htp, tflite-micro, openvino or onnxruntime:PROVIDER."),
    ] = None
    dumps: Annotated[str | None, option("PATH", "Compare the tensors that a device wrote for the same inputs.")] = None

    def settings(self, model: Path | str, **flags: Any) -> "CheckSettings":
        return super().settings(model, strict=self.strict, device=self.device, dumps=self.dumps, **flags)

    def request_without_settings(self, model: Path | str) -> Request:
        return dataclasses.replace(super().request_without_settings(model), rank=self.rank, scheduler=self.scheduler)


@dataclasses.dataclass(frozen=True)
class FindingOptions:
    """Which findings count. Each field is also a key of the settings file."""

    select: Annotated[list[str] | None, option("RULE,...", "Apply only these rules.", autocompletion=complete_rule)] = (
        None
    )
    ignore: Annotated[
        list[str] | None,
        option(
            "RULE[:PATTERN]", "Ignore a rule, or only on tensors that match. Repeatable.", autocompletion=complete_rule
        ),
    ] = None
    min_sqnr: Annotated[float | None, option("DB", "Fail if a tensor's SQNR is lower.")] = None
    max_clipped: Annotated[float | None, option("SHARE", "Fail if a tensor clips more than this share, in 0..1.")] = (
        None
    )
    min_cosine: Annotated[float | None, option("COSINE", "Fail if an output is further from the reference's.")] = None
    max_kl: Annotated[float | None, option("NATS", "Fail if an output's class scores diverge more.")] = None
    min_agreement: Annotated[
        float | None, option("SHARE", "Fail if fewer top answers than this share are the reference's.")
    ] = None


def _typed_flags(context: Context) -> dict[str, str]:
    """The flag of each option that was on the command line, by its parameter's name."""
    flags = {}
    for parameter in context.command.params:
        name = parameter.name or ""
        source = context.get_parameter_source(name)
        if source is not None and source.name == "COMMANDLINE":
            is_turned_off = context.params[name] is False
            flags[name] = (parameter.secondary_opts if is_turned_off else parameter.opts)[0]
    return flags


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show each parameter whose type is a dataclass, such as `JobOptions`, as one option for each of its fields.

    The command also warns of the options that were typed and cannot take effect.
    """
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in parameters if dataclasses.is_dataclass(p.annotation)}
    shown = [inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=Context)]
    shown += [p for p in parameters if p.name not in groups]
    shown += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]

    @functools.wraps(command)
    def expanded(context: Context, **values: Any) -> None:
        for sentence in unused_options(Call(command.__name__, values), _typed_flags(context)):
            tell(f"warning: {sentence}")
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
        command(**values)

    expanded.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in shown])  # type: ignore[attr-defined]
    expanded.__annotations__ = {p.name: p.annotation for p in shown}
    return expanded
