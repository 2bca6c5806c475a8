"""The one result that the screen, the reports and the exit status all show."""

from __future__ import annotations

from typing import Any

from msgspec import Struct, structs

from qinspect.model.findings import Finding, Severity
from qinspect.model.graph import Role
from qinspect.model.language import TextRun
from qinspect.model.measurements import DeviceRun, Measurement, OutputResult, Ranking
from qinspect.model.place import Place
from qinspect.model.quantizers import Granularity, Scheme
from qinspect.model.speed import Speed
from qinspect.model.views import VIEWS
from qinspect.model.weight_types import CHECKPOINT_FORMATS, WeightType
from qinspect_kernels.number_types import Array


class Parameter(Struct, frozen=True):
    """One of a quantizer's arrays."""

    name: str
    count: int
    minimum: float
    maximum: float
    """`minimum` and `maximum` are those of the finite values, and NaN if there are none."""
    non_finite: int
    values: Array | None
    """One for the tensor, or one for each channel. None for blocks."""


class TensorResult(Measurement, frozen=True, kw_only=True):
    """A quantized tensor: what the file says of it, and what was measured."""

    name: str
    role: Role
    dtype: str
    granularity: Granularity
    shape: str
    depth: int
    """Its position in the model, from 0."""
    op: str
    """The operator that computes it or, for a constant, uses it."""
    scheme: Scheme
    levels: int
    parameters: tuple[Parameter, ...] = ()
    axis: int | None = None
    """The axis on which the parameters vary."""
    range: tuple[float, float] | None = None
    """The real values that the quantizer can give, over all channels."""
    proved: tuple[float, float] | None = None
    """Bounds that the values reaching the quantizer keep to, whatever the inputs."""
    producers: tuple[str, ...] = ()
    consumers: tuple[str, ...] = ()
    """The nearest quantized tensors after it, as `producers` are those before it."""
    severity: Severity | None = None
    """The severity of its worst finding."""
    invalid: str | None = None
    """The channel and values for which strict mode refuses it."""
    impact: float | None = None
    place: Place | None = None
    """A weight's block and projection, if its name or its layer's states them."""
    label: str | None = None
    """A weight's or a bias's name by its layer, such as `layer.2/ffn/lin2 weight`, if `name` does not tell that."""
    block: str = ""
    """The part of the model that it is in, such as `layer.2`."""

    @property
    def title(self) -> str:
        """What to call it where there is room for only one name."""
        return self.label or self.name


class FloatTensorResult(Measurement, frozen=True, kw_only=True):
    """A tensor that has no quantizer, and what was measured on it."""

    name: str
    role: Role
    shape: str
    op: str


class Coverage(Struct, frozen=True, kw_only=True):
    """What was looked at, and what was not."""

    samples: int = 0
    synthetic: bool = False
    """The samples were random. The activations' figures then describe noise, and no output is judged."""
    matched: int | None = None
    """How many quantized tensors were compared with the reference. None without one."""
    unmatched: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """A sentence for each thing that could not be read, replayed or captured."""
    unchecked: tuple[str, ...] = ()
    """A phrase for each part of the model that the verdict does not cover, such as "output boxes"."""
    failure: str | None = None
    """Why measuring stopped. The findings from the file alone still hold, but the check does not pass."""


class Provenance(Struct, frozen=True, kw_only=True):
    """What is needed to get the same result again."""

    reference: str | None = None
    inputs: str | None = None
    preprocessing: str | None = None
    runtime: str | None = None
    files: tuple[str, ...] = ()
    """Every model and input file that was read."""
    sha256: dict[str, str] = {}
    """Each file's hash. Only reports fill it in, since hashing a checkpoint takes as long as checking it."""
    versions: dict[str, str] = {}
    options: dict[str, str] = {}
    arguments: tuple[tuple[str, str], ...] = ()
    """The flags and values that open the same model on the same data."""
    unsaved: tuple[str, ...] = ()
    """The file names that stand for live PyTorch objects. No such files exist."""


class Inspection(Struct, frozen=True, kw_only=True):
    model: str
    format: str
    target: str
    strict: bool = False
    findings: tuple[Finding, ...] = ()
    """Worst first."""
    tensors: tuple[TensorResult, ...] = ()
    """Worst first. Without a `ranking`, a checkpoint's go by their own error, which says little about damage."""
    float_tensors: tuple[FloatTensorResult, ...] = ()
    """The tensors without a quantizer that were measured, in the order in which they are computed."""
    outputs: tuple[OutputResult, ...] = ()
    """Each output's distance from the float reference's, with the runtime's optimizations on."""
    speed: Speed | None = None
    """None unless a vendor's runtime ran the model."""
    device: DeviceRun | None = None
    """None unless a device or its dumps were compared."""
    text: TextRun | None = None
    """None unless a checkpoint was run on text."""
    size_bytes: int | None = None
    """Of all the model's files."""
    weight_types: tuple[WeightType, ...] = ()
    """A checkpoint's types, the one with most weights first."""
    metadata: dict[str, str] = {}
    """The settings in the model's files that affect what it computes."""
    ranking: Ranking | None = None
    coverage: Coverage = Coverage()
    provenance: Provenance = Provenance()

    @property
    def passed(self) -> bool:
        return self.coverage.failure is None and not any(finding.fails(self.strict) for finding in self.findings)

    @property
    def is_checkpoint(self) -> bool:
        return self.format in CHECKPOINT_FORMATS

    def _repr_html_(self) -> str:
        """The report, which a notebook shows for a cell that ends with an Inspection."""
        return VIEWS["text/html"](self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """The text that IPython prints, and that a notebook stores beside the report. All fields take megabytes."""
        printer.text(f"<Inspection of {self.model}: {'passed' if self.passed else 'failed'}>")

    def refuses(self, tensor: TensorResult) -> bool:
        return self.strict and tensor.invalid is not None

    def with_strict(self, strict: bool) -> Inspection:
        """The same result in the other mode. Call it on a default-mode result: strict mode drops measurements."""
        if not strict:
            return structs.replace(self, strict=False)
        unmeasured = structs.asdict(Measurement())
        tensors = tuple(
            tensor
            if tensor.invalid is None
            else structs.replace(tensor, **unmeasured | {"gap": f"refused: {tensor.invalid}"})
            for tensor in self.tensors
        )
        return structs.replace(self, strict=True, tensors=tensors)
