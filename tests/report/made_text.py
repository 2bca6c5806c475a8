"""A checkpoint's run on text, with made-up figures."""

import math

from msgspec import structs

from qinspect.model.inspection import Coverage, Provenance
from qinspect.model.language import BlockResult, ChangedToken, OutlierChannel, Prediction, RoundedActivation, TextRun
from qinspect.model.measurements import Accumulated, Ranking
from qinspect.model.weight_types import WeightType
from tests.report import made

TYPES = (
    WeightType(dtype="Q4_0", tensors=6, weights=3_000_000, bits_per_weight=4.5),
    WeightType(dtype="float16", tensors=1, weights=1_000_000, bits_per_weight=16.0),
)
SHARES = (0.5, 0.3334, 0.1, 0.05, 0.0166, 0.0)


def block(number, sqnr_db, *ratios, peak=50.0):
    outliers = tuple(OutlierChannel(channel=507 + at, peak=peak, ratio=ratio) for at, ratio in enumerate(ratios))
    accumulated = None if sqnr_db is None else Accumulated(sqnr_db, 0.99)
    return BlockResult(block=number, accumulated=accumulated, peak=peak, outlier_count=len(ratios), outliers=outliers)


def token(context="the cat sat on the", actual=" mat", choice=" sofa", kl=1.5):
    true = Prediction(token=actual, probability=0.125, reference_probability=0.62)
    other = Prediction(token=choice, probability=0.4, reference_probability=0.01)
    return ChangedToken(chunk=1, position=300, kl=kl, context=context, actual=true, choice=other, reference_choice=true)


def scale(name, kind, clipped):
    seen = made.measured(name, 0, 20.0)
    return RoundedActivation(
        name=name, kind=kind, block=0, dtype="float8_e4m3fn", local=made.local(20.0, clipped), observed=seen.observed,
        histograms=seen.histograms,
    )  # fmt: skip


def unranked():
    return structs.replace(made.checkpoint(), weight_types=TYPES, size_bytes=3_700_000)


def ranked(**changes):
    run = TextRun(
        chunks=2, chunk_tokens=512, scored_tokens=510, vocabulary=1000, perplexity=16.4, reference_perplexity=15.0,
        blocks=(block(0, 30.0), block(1, 18.0, 105.0, 19.0), block(2, 17.0, 90.0)),
        changed_tokens=(token(), token("a dog", " ran", " sat", 0.5)),
        activations=(scale("layers.0.q_proj.input_scale", "input", 0.0), scale("layers.0.k_scale", "keys", 0.04)),
    )  # fmt: skip
    base = unranked()
    return structs.replace(
        base,
        tensors=tuple(structs.replace(t, impact=share) for t, share in zip(base.tensors, SHARES, strict=True)),
        text=structs.replace(run, **changes),
        ranking=Ranking(estimated=False, method="From one backward pass.", samples=2),
        coverage=Coverage(samples=2),
        provenance=Provenance(reference="f16.gguf", inputs="text.txt"),
    )


def hostile():
    texts = (*made.HOSTILE, "w" * 5000, "")
    return ranked(
        changed_tokens=tuple(token(text, text, text[::-1]) for text in texts),
        activations=tuple(scale(name, "input", 0.1) for name in made.HOSTILE),
    )


def odd_runs():
    """Runs that lack a part, or whose figures are not finite."""
    lost = block(1, math.nan, math.nan, peak=math.nan)
    return [
        ranked(blocks=(block(0, None), block(1, None, 20.0)), changed_tokens=(), activations=()),
        ranked(blocks=(block(0, None),), changed_tokens=()),
        ranked(blocks=(block(0, math.inf), block(1, math.inf)), changed_tokens=(token(kl=0.0),)),
        ranked(blocks=(block(0, 20.0, math.inf), lost), changed_tokens=(token(kl=math.nan),)),
    ]
