"""What running a language model's checkpoint on text shows, besides its `logits` output."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from qinspect.model.measurements import Accumulated, Measurement

LOGITS = "logits"
"""The name of a checkpoint's one output."""
LOGITS_BASIS = "a language model's scores for the next token"
"""That output's `basis`, by which it is known that its samples are chunks of text."""


class OutlierChannel(Struct, frozen=True, kw_only=True):
    channel: int
    peak: float
    """Its largest magnitude."""
    ratio: float
    """`peak` over that of the median channel."""


class BlockResult(Struct, frozen=True, kw_only=True):
    """The residual stream as it leaves one block."""

    block: int
    accumulated: Accumulated | None
    """Its distance from the reference's. None without a reference, or if the model's stream was rotated."""
    peak: float
    """Its largest magnitude."""
    outlier_count: int
    outliers: tuple[OutlierChannel, ...]
    """The largest few of the outlier channels, largest first."""


class Prediction(Struct, frozen=True, kw_only=True):
    """A token, and how likely each model finds it."""

    token: str
    probability: float
    reference_probability: float


class ChangedToken(Struct, frozen=True, kw_only=True):
    """A place in the text at which the model's prediction is far from the reference's."""

    chunk: int
    position: int
    """Of the predicted token within its chunk. Both count from 0."""
    kl: float
    context: str
    """The text just before it."""
    actual: Prediction
    """The token that the text goes on with."""
    choice: Prediction
    """The model's likeliest token."""
    reference_choice: Prediction


class RoundedActivation(Measurement, frozen=True, kw_only=True):
    """Values that the checkpoint rounds with a stored scale: a layer's input, or the KV cache's keys or values."""

    name: str
    """The scale's name in the file."""
    kind: Literal["input", "keys", "values"]
    block: int | None
    dtype: str


class Overflow(Struct, frozen=True, kw_only=True):
    """The first layer whose result goes past some limit."""

    layer: str
    """The module's name in Transformers."""
    weight: str | None
    """The name in the file of the layer's own weight, if it has one."""
    peak: float
    """The result's largest magnitude, which may be NaN or Inf."""


class TextRun(Struct, frozen=True, kw_only=True):
    """A checkpoint's run on text. As in llama-perplexity, the second half of each chunk is scored."""

    chunks: int
    chunk_tokens: int
    scored_tokens: int
    vocabulary: int
    perplexity: float
    reference_perplexity: float | None = None
    counting_perplexity: float | None = None
    """That of a guess from how often each token has come before in its chunk, which any working model beats."""
    blocks: tuple[BlockResult, ...] = ()
    changed_tokens: tuple[ChangedToken, ...] = ()
    """Largest KL first."""
    activations: tuple[RoundedActivation, ...] = ()
    """In the order in which they are computed."""
    non_finite: Overflow | None = None
    """The first layer that gives NaN or Inf in float32, if that spoils the logits."""
    beyond_float16: Overflow | None = None
    """The first layer whose result float16 cannot hold."""
    is_float16: bool = False
    """Whether the checkpoint's config has servers compute in float16."""
