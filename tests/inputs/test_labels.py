"""Labels reach the judge beside their samples, however they were saved."""

import json

import numpy as np
import pytest

import qinspect
from qinspect import formats
from qinspect.errors import FileError
from qinspect.inputs import open_inputs
from qinspect.inputs.label_files import read_labels
from tests.outputs.models import noisy, normal, pair, run

X = normal(12, 16)
LABELS = np.arange(12) % 5


@pytest.fixture
def models(tmp_path):
    return pair(tmp_path, "(float[n, 16] x) => (float[n, 5] y)", "y = MatMul(x, w)", {"w": normal(16, 5)}, noisy(0.5))


def labels_of(model, inputs, labels, **options):
    return np.concatenate([b.labels for b in open_inputs(formats.read(model), inputs, labels=labels, **options)])


def test_accuracy_is_given_for_both_models(models):
    truth = run(models[1], x=X).argmax(1)
    truth[:3] = (truth[:3] + 1) % 5
    (output,) = qinspect.inspect(*models, {"x": X, "truth": truth}, labels="truth").outputs
    assert (output.kind, output.reference_accuracy) == ("classes", 0.75)
    assert output.accuracy == np.mean(run(models[0], x=X).argmax(1) == truth)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map(str, LABELS)),
        "\ufefflabel\r\n" + "".join(f"{label}.0\r\n" for label in LABELS) + "\r\n",
        "Index;Label\n" + "".join(f"{index};{label}\n" for index, label in enumerate(LABELS)) + ";\n",
        "".join(f"{label:.18e}\n" for label in LABELS),  # as numpy.savetxt writes them
        "".join(f'"a cat, asleep",{label}\n' for label in LABELS),
        "text,label\n" + "".join(f'"a cat,\nasleep",{label}\n' for label in LABELS),
    ],
)
def test_a_text_file_as_people_save_it(models, tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert labels_of(models[0], X, tmp_path / "labels.csv").tolist() == LABELS.tolist()


def test_arrays_one_hot_rows_and_a_file_among_the_inputs(models, tmp_path):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/x.npy", X)
    np.save(tmp_path / "data/y.npy", np.eye(5)[LABELS])
    assert labels_of(models[0], tmp_path / "data", tmp_path / "data/y.npy").tolist() == LABELS.tolist()
    assert labels_of(models[0], X, list(LABELS), max_samples=4).tolist() == [0, 1, 2, 3]


def test_labels_go_by_the_file_that_they_name(models, tmp_path):
    for index in range(3):
        np.save(tmp_path / f"{index}.npy", X[index])
    (tmp_path / "val.txt").write_text("2.npy 4\n0.npy 3\n1.npy 1\n")
    assert labels_of(models[0], tmp_path / "*.npy", tmp_path / "val.txt").tolist() == [3, 1, 4]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (LABELS[:11], "11 labels, but there are 12 samples"),
        (np.append(LABELS, 1), "13 labels, but there are 12 samples"),
        (LABELS / 2, "whole numbers"),
        ("truth", "no such file, and no such array"),
    ],
)
def test_labels_that_do_not_fit_the_samples_are_refused(models, labels, cause):
    with pytest.raises(qinspect.QinspectError, match=cause):
        labels_of(models[0], X, labels)


def test_labels_that_fit_no_output_do_not_pass(models):
    assert "the labels fit no output" in qinspect.inspect(*models, X, labels=LABELS + 1).coverage.failure
    assert "needs --reference" in qinspect.inspect(models[0], inputs=X, labels=LABELS).coverage.failure


@pytest.mark.parametrize(
    "text", ["sep=;\nfile;label\na.png;1\nb.png;2\n", "sep=|\r\na.png|1\r\nb.png|2\r\n", '"sep=,"\nlabel\n1\n2\n']
)
def test_a_stated_separator_is_used(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode("utf-8-sig"))
    assert read_labels(tmp_path / "labels.csv")[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("My labels\nfile,label\na.png,1\n", "'My labels', is not part of the table"),
        ("My labels,\nimage,digit\na.png,1\n", "'My labels,', is not part of the table"),
        ("Test set\nlabel\n1\n2\n", "'Test set', is not part of the table"),
        ("Run 3 labels\na.png 1\nb.png 2\n", "'Run 3 labels', is not part of the table"),
        ("label\ncat\n1\n", "'cat' is no label"),
        ("file,label\na.png,cat\nb.png,1\n", "'cat' is no label"),
    ],
)
def test_a_heading_above_the_table_is_named(tmp_path, text, cause):
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    with pytest.raises(FileError, match=cause):
        read_labels(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("file,label\nmy cat.png,Egyptian cat\nb.png,tabby\n", "utf-8"),
        ("file,animal\nmy cat.png,Egyptian cat\nb.png,tabby\n", "utf-8"),
        ("my cat.png Egyptian cat\nb.png tabby, tabby cat\n", "utf-8"),
        ("image label\r\nmy cat.png 2\r\nb.png 1\r\n", "utf-16"),
    ],
)
def test_names_may_have_spaces_and_a_title_may_be_a_class(tmp_path, text, encoding):
    (tmp_path / "labels.txt").write_bytes(text.encode(encoding))
    classes = {"file": "0", "tabby": "1", "tabby, tabby cat": "1", "Egyptian cat": "2"}
    assert read_labels(tmp_path / "labels.txt", lambda name: classes.get(name, name))[1] == {
        "my cat.png": 2,
        "b.png": 1,
    }


def test_surplus_labels_are_refused_under_a_limit_too(models, tmp_path):
    (tmp_path / "labels.csv").write_text("\n".join(map(str, [0, *LABELS])))  # pandas titles a bare column 0
    with pytest.raises(FileError, match="13 labels, but there are 12 samples"):
        labels_of(models[0], X, tmp_path / "labels.csv", max_samples=4)
    assert labels_of(models[0], X, LABELS[:6], max_samples=4).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.png,1\nb.png,2\na.png,3\n", "gives a.png two different labels"),
        ('"a.png,1\n' + "b.png,2\n" * 20_000, "is not CSV"),
    ],
    ids=["twice", "unclosed"],
)
def test_a_table_that_is_in_doubt_is_refused(tmp_path, text, cause):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(FileError, match=cause):
        read_labels(tmp_path / "labels.csv")


def test_a_name_that_two_classes_have_is_refused(models, tmp_path):
    config = {"id2label": {"0": "crane", "1": "stork", "2": "crane"}, "label2id": {"crane": 2, "stork": 1}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "labels.txt").write_text("stork\ncrane\n")
    with pytest.raises(FileError, match="calls classes 0, 2 'crane'"):
        labels_of(models[0], X[:2], tmp_path / "labels.txt")
