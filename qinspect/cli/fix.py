import re
import sys
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Exit, Option

from qinspect.cli.options import Model, StudyOptions, option, with_shared_options
from qinspect.cli.terminal import FAILED, emit, progress_bar, progress_lines, style, tell

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d*)?) ?([kmg]i?|)b?", text.lower())
    if found is None:
        raise BadParameter(f"{text!r} is not a size such as 25MB")
    return round(float(found[1]) * _UNITS[found[2]])


@with_shared_options
def fix(
    model: Model,
    study: StudyOptions,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", show_default=False, help="Where to write the repaired copy."),
    ] = None,
    budget: Annotated[int | None, option("N", "Widen or remove at most N activation quantizers.", min=0)] = None,
    min_cosine: Annotated[
        float | None, option("COSINE", "Search until the outputs are this close.", min=0, max=1)
    ] = None,
    max_kl: Annotated[float | None, option("NATS", "Search until class scores diverge no more.", min=0)] = None,
    min_agreement: Annotated[
        float | None, option("SHARE", "Search until this share of top answers are the reference's.", min=0, max=1)
    ] = None,
    max_latency: Annotated[
        float | None, option("RATIO", "Allow this many times the float model's latency, in place of 1.")
    ] = None,
    max_size: Annotated[
        int | None, option("SIZE", "Allow a model of this size, such as 25MB.", parser=parse_size)
    ] = None,
    time_limit: Annotated[float | None, option("SECONDS", "Stop searching after so long, and verify.")] = None,
    rebuild: Annotated[
        bool | None,
        Option(
            "--rebuild/--no-rebuild", help="Always or never try to quantize the reference anew.", show_default=False
        ),
    ] = None,
    trust_inputs: Annotated[
        bool, Option("--trust-inputs", help="The inputs are like the real ones, so the model's input range may move.")
    ] = False,
    advice: Annotated[
        Path | None, option("FILE", "Write the changes as settings for the vendor's own quantizer.")
    ] = None,
) -> None:
    """Write a repaired copy of a model.

    Without --inputs it mends only invalid parameters. Any other change must be shown to be no worse. It exits with 1
    if errors are left, if an output is still off, or if the result is slower than the float model.

    A GGUF model gets the best mix of types for its size, from llama-quantize. For a checkpoint or a .pt2 file,
    --advice needs no -o.
    """
    if output is None and advice is None:
        raise BadParameter("give the name of the repaired copy", param_hint="'--output' / '-o'")
    from qinspect.analysis.jobs.fix import fix as run_fix
    from qinspect.gate.config import settings_candidates
    from qinspect.model.mix import Mix
    from qinspect.model.repair import RepairLimits
    from qinspect.report.writers.mix import mix_text
    from qinspect.report.writers.repair import repair_text

    settings = study.settings(model, min_cosine=min_cosine, max_kl=max_kl, min_agreement=min_agreement)
    limits = RepairLimits(max_latency=max_latency, max_size=max_size, time_limit_s=time_limit, rebuild=rebuild)
    with progress_bar() as bar:
        draw = bar if sys.stderr.isatty() else progress_lines()
        result = run_fix(
            study.request(model, settings),
            output,
            budget,
            lambda update: draw(update.stage, update.done, update.total),
            trust_inputs=trust_inputs,
            limits=limits,
            advice=advice,
            also_read=settings_candidates(model, study.config),
        )
    emit(mix_text(result, style()) if isinstance(result, Mix) else repair_text(result, style()))
    has_advice = result.advice_file if isinstance(result, Mix) else result.output
    if advice is not None and not has_advice:
        tell(f"{advice} was not written, since no model was")
    if not result.passed:
        raise Exit(FAILED)
