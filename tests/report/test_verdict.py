from msgspec import structs

from qinspect.model.inspection import Coverage
from qinspect.model.measurements import Accumulated, OutputResult
from qinspect.report.content.verdict import tone, verdict
from tests.report import made


def test_no_fault_found_never_stands_over_a_noisy_row():
    assert verdict(made.inspection(made.tensor("a", local=made.local(30.0)))).startswith("No fault found")
    for figures in ({"local": made.local(5.0)}, {"accumulated": Accumulated(5.0, 0.8)}):
        said = verdict(made.inspection(made.tensor("a", **figures)))
        assert said.startswith("No rule found a fault, but a has an SQNR of only 5.0 dB.")


def test_it_says_what_it_does_not_rest_on():
    inspection = made.inspection(made.tensor("a"), coverage=Coverage(unchecked=("output boxes",)))
    assert verdict(inspection).endswith("It is only partly checked, without output boxes. Accuracy was not measured.")
    output = OutputResult(name="y", samples=3, rows=3, sqnr_db=40, cosine=1, max_error=0.1)
    assert verdict(structs.replace(inspection, outputs=(output,))).endswith(
        "over 3 samples. That is too few to rely on."
    )


def test_a_missed_limit_is_not_called_broken():
    missed = made.finding("low-sqnr", "error", "a")
    assert verdict(made.inspection(findings=(missed,))).startswith("This model misses a limit that you set")
    assert verdict(made.inspection(findings=(missed, made.finding()))).startswith("This model is broken")


def test_only_measured_and_close_outputs_get_the_colour_of_a_pass():
    close = OutputResult(name="y", samples=30, rows=30, sqnr_db=40, cosine=1, max_error=0.1)
    assert tone(made.inspection(made.tensor("a"))) == "unmeasured"
    assert tone(made.inspection(made.tensor("a"), outputs=(close,))) == "passed"
    assert tone(made.broken()) == "failed"
