"""The candidates of a repair: how they are listed, chosen among, and saved."""

import tempfile
from types import SimpleNamespace

import onnx
import psutil
import pytest
from msgspec import structs
from onnxruntime.quantization import QuantType, quantize_static

import qinspect
from qinspect.analysis.jobs.candidates import CandidateSearch
from qinspect.analysis.study.opening import RequestedStudy, resolve
from qinspect.analysis.tune.repair import costs, rebuilding
from qinspect.analysis.tune.repair.exploring import explore
from qinspect.analysis.tune.repair.verify import HELD_OUT, holding_order
from qinspect.errors import FileError
from qinspect.model import judge
from qinspect.model.measurements import OutputResult
from qinspect.model.repair import Cost, Repair, Score
from qinspect.model.setbacks import is_as_useful, is_close_on_few_rows, is_level
from tests.rebuild.models import separable, sqnr_db
from tests.rebuild.test_fix import case, fix, is_rebuilt, latencies, options_for  # noqa: F401


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The folder for scratch files."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def finished(search):
    return [news for news in search if isinstance(news, Repair)][-1]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def test_fix_lists_the_original_and_what_it_wrote(tmp_path):
    repair = fix(*case(tmp_path)[:3])
    original, rebuilt = repair.candidates
    assert (original.name, original.score, original.is_chosen) == ("original", repair.before, False)
    assert (rebuilt.changes, rebuilt.score, rebuilt.cost) == (repair.changes, repair.after, repair.cost_after)
    assert rebuilt.is_chosen and rebuilt.doubt is None and rebuilt.excess is None


def test_each_saved_candidate_scores_as_listed_and_replaces_nothing_that_was_read(tmp_path, temporary):
    model, reference, seen, _ = case(tmp_path)
    onnx.save(onnx.load(reference), reference, save_as_external_data=True, location="o.onnx.data", size_threshold=0)
    before = contents(tmp_path)
    search = CandidateSearch(qinspect.Request(model, reference, seen))
    candidates = finished(search).candidates
    assert sum(each.name.startswith("rebuilt") for each in candidates) > 2
    assert "searched" in [each.name for each in candidates]
    assert sum(each.is_chosen for each in candidates) == 1

    for taken in (model, reference, tmp_path / "o.onnx"):  # the last one's data file would be the reference's
        with pytest.raises(FileError, match="input files"):
            search.save(1, taken)
    assert contents(tmp_path) == before

    (tmp_path / "out").mkdir()
    for index in range(1, len(candidates)):
        search.save(index, tmp_path / "out" / f"{index}.onnx")
    search.close()
    assert not list(temporary.iterdir())
    held_out = {name: array[holding_order(len(array))][HELD_OUT] for name, array in seen.items()}
    for index, candidate in list(enumerate(candidates))[1:]:
        measured = sqnr_db(tmp_path / "out" / f"{index}.onnx", reference, held_out)
        assert measured == pytest.approx(candidate.score.outputs[0].sqnr_db, abs=1)


def test_the_search_goes_past_the_limit_on_size_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(rebuilding, "_SLACK_BYTES", 0)
    monkeypatch.setattr(rebuilding, "_MOST_GROWTH", 1.5)
    model, reference, seen, _ = case(tmp_path)
    *_, repair = explore(
        RequestedStudy(qinspect.Request(model, reference, seen)), options_for(model), tmp_path / "shelf"
    )
    rebuilt = [each for each in repair.candidates if each.name.startswith("rebuilt")]
    is_large = [each.cost.size_bytes > 1.5 * model.stat().st_size for each in rebuilt]
    assert [each.excess is not None for each in rebuilt] == is_large and any(is_large)


@pytest.mark.parametrize("sample", ["digits-cnn-ir-broken", "digits-layers"])
def test_the_chosen_candidate_is_what_fix_writes(tmp_path, sample):
    request = qinspect.Request(f"sample:{sample}", max_samples=40)
    name = f"fixed{resolve(request).model.suffix}"
    by_fix = qinspect.fix(request.model, tmp_path / name, max_samples=40)
    (tmp_path / "chosen").mkdir()
    search = CandidateSearch(request)
    index, chosen = next(pair for pair in enumerate(finished(search).candidates) if pair[1].is_chosen)
    search.save(index, tmp_path / "chosen" / name)
    search.close()
    assert chosen.changes == by_fix.changes
    assert contents(tmp_path / "chosen") == contents(tmp_path)


def test_closing_a_running_search_leaves_no_file_and_no_process(temporary):
    others = set(psutil.Process().children())
    search = CandidateSearch(qinspect.Request("sample:digits-cnn-broken"))
    news = iter(search)
    next(news)
    assert list(temporary.iterdir()) and set(psutil.Process().children()) - others
    search.close()
    assert not list(temporary.iterdir()) and not set(psutil.Process().children()) - others


def test_a_result_that_is_not_close_fails_unless_the_user_set_other_terms(tmp_path, monkeypatch):
    arguments = case(tmp_path)[:3]
    monkeypatch.setattr(judge, "grade", lambda output: "worse" if output.samples == 8 else "close")
    repair = fix(*arguments)
    assert is_rebuilt(repair) and not repair.passed and "still off" in repair.shortfall
    assert "met the goal on the search's own samples" in repair.notes[-1]
    assert fix(*arguments, goal=qinspect.Thresholds(min_cosine=0.9)).passed
    assert fix(*arguments, rebuild=False).passed


def test_a_slow_original_gives_way_to_a_rebuild_that_is_level_with_it(tmp_path, monkeypatch):
    model, reference, seen, _ = case(tmp_path)
    fix(model, reference, {name: array[::-1] for name, array in seen.items()})
    good = (tmp_path / "fixed.onnx").rename(tmp_path / "good.onnx")
    monkeypatch.setattr("qinspect.analysis.tune.repair.verify._why_not_shown", lambda *_: "it is not clearly better")
    assert not fix(good, reference, seen, rebuild=True).changes

    monkeypatch.setattr(costs.Costs, "of", lambda _, study: Cost(1, 15 if study.graph.path == good else 5, 10))
    repair = fix(good, reference, seen)
    assert repair.passed and is_rebuilt(repair) and "not shown to be better" in repair.notes[0]
    assert repair.candidates[1].is_chosen and repair.candidates[1].doubt


def score(*sqnrs_db, agreement=1.0):
    """A score with a group for each SQNR."""

    def outputs(db):
        return (OutputResult(name="y", sqnr_db=db, cosine=1, max_error=0, top1_agreement=agreement),)

    whole = sum(sqnrs_db) / len(sqnrs_db)
    return Score(0, outputs(whole), tuple(map(outputs, sqnrs_db)))


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (score(*[28, 31] * 4), True),
        (score(*[40] * 8), True),
        (score(*[29] * 8), False),
        (score(*[10, 40] * 4), False),
        (score(*[30] * 8, agreement=0.9), False),
    ],
)
def test_level_means_no_steady_loss_and_no_large_one(after, expected):
    assert is_level(score(*[30] * 8), after) == expected


@pytest.mark.parametrize(("db", "agreement", "expected"), [(31, 1, True), (28, 1, False), (31, 0.97, False)])
def test_a_model_that_needs_no_repair_is_as_useful_as_a_closer_one(db, agreement, expected):
    assert is_as_useful(score(*[45] * 8), score(*[db] * 8, agreement=agreement)) == expected


def test_a_slow_original_with_less_error_gives_way_to_a_rebuild_that_needs_no_repair(tmp_path, monkeypatch):
    reference, inputs = separable(tmp_path)
    slow = tmp_path / "slow.onnx"
    sixteen_bits = {"activation_type": QuantType.QUInt16, "weight_type": QuantType.QInt16}
    samples = ({name: array[row, None] for name, array in inputs.items()} for row in range(len(*inputs.values())))
    quantize_static(reference, slow, SimpleNamespace(get_next=lambda: next(samples, None)), **sixteen_bits)
    monkeypatch.setattr(costs.Costs, "of", lambda _, study: Cost(1, 40 if study.graph.path == slow else 5, 10))
    repair = fix(slow, reference, inputs)
    assert repair.passed and is_rebuilt(repair) and "too little to need a repair" in repair.notes[0]
    assert sqnr_db(slow, reference, inputs) > sqnr_db(tmp_path / "fixed.onnx", reference, inputs) > 30


def test_the_samples_that_are_asked_for_are_just_enough(tmp_path):
    def notes(samples):
        repair = qinspect.fix("sample:digits-cnn", tmp_path / "o.onnx", max_samples=samples, rebuild=True)
        return " ".join(repair.notes)

    assert "give 30 samples or more" in notes(16)
    assert "samples or more" not in notes(30)


@pytest.mark.parametrize(("kl", "expected"), [(0.03, True), (0.3, False), (None, False)])
def test_one_sample_near_a_tie_is_close_by_its_kl(kl, expected):
    (output,) = score(*[4.5] * 8).outputs
    assert is_close_on_few_rows([structs.replace(output, kl=kl)]) == expected


@pytest.mark.parametrize("classes", [2, 3, 4, 5, 8])
def test_classes_that_take_turns_are_all_held_out(classes):
    order = holding_order(130)
    assert sorted(order) == list(range(130))
    assert {index % classes for index in order[HELD_OUT]} == set(range(classes))
