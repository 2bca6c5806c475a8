"""CSV files, Qualcomm's input lists, and labels by name."""

import numpy as np
import pytest

from qinspect.errors import FileError
from qinspect.inputs import open_inputs
from tests.inputs.folders import model_in, write_json, write_photo, write_tokenizer
from tests.inputs.graphs import TOKENS, fed, model, tensor

ROWS = [[1.5, -2.0, 300.0], [0.25, 5.0, 6.0]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,300\n0.25,5,6",
        "\ufeffa, b, c\r\n1.5, -2, 3e2\r\n\r\n.25, 5, 6\r\n,,\r\n",
        "sep=;\na;b;c\n1,5;-2;300\n0,25;5;6\n",
        "# a b c\n1.5  -2 300\n0.25 5 6\n",
        ",0,1,2\n0,1.5,-2,300\n1,0.25,5,6\n",
        "0,1,2\n1.5,-2,300\n0.25,5,6\n",
        'Label\ta\tb\tc\t\ncat\t"1.5"\t-2\t300\t\ndog\t0.25\t5\t6\t\n',
    ],
)
def test_a_row_is_a_sample(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert np.concatenate(fed(model(tensor("? 3")), tmp_path / "a.csv")).tolist() == ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3\n4,,6", "line 2, column 2: '' is not a number"),
        ('a,b,c\n1,"1,234",3', "line 2, column b: '1,234'"),
        ("Results\na,b,c\n1,2,3", "one row of titles"),
        ("id,a,b,c\n1,2,3,4", "has 3 values, but a row has 4 values: id, a"),
        ("#DIV/0!,2,3\n4,5,6", "line 1, column 1"),
        ("a,b,c\n", "no samples"),
    ],
)
def test_a_table_that_is_unclear_is_refused(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(FileError, match=cause):
        fed(model(tensor("? 3")), tmp_path / "a.csv")


def test_columns_go_to_the_inputs_of_their_titles(tmp_path):
    (tmp_path / "a.csv").write_text("b,note,a,LABEL\n1,x,2.5,1\n3,y,4,0\n")
    graph = model(tensor("? 1", name="a"), tensor("? 1", "int64", "b"))
    batches = open_inputs(graph, tmp_path / "a.csv", labels="label")
    assert [(b.arrays["key/a"].item(), b.arrays["key/b"].item(), b.labels.item()) for b in batches] == [
        (2.5, 1, 1),
        (4, 3, 0),
    ]


@pytest.mark.parametrize(
    "line", ["raw/x.raw raw/n.raw", "n:=raw\\n.raw  x:=./raw/x.raw ", "x:=/data/local/tmp/raw/x.raw n:=raw/n.raw"]
)
@pytest.mark.parametrize("saved_as", [np.float32, np.int32])
def test_an_input_list_names_raw_files(tmp_path, line, saved_as):
    (tmp_path / "raw").mkdir()
    np.float32([0.5, 1]).tofile(tmp_path / "raw/x.raw")
    saved_as([0, 7]).tofile(tmp_path / "raw/n.raw")
    (tmp_path / "list.txt").write_text(f"#output\n%logits\n{line}\n\n{line}\n")
    graph = model(tensor("1 2", "int8", scale=0.5), tensor("1 2", "int32", "n"))
    inputs = open_inputs(graph, tmp_path / "list.txt")
    assert [[each.tolist() for each in batch.arrays.values()] for batch in inputs] == [[[[1, 2]], [[0, 7]]]] * 2
    assert tmp_path / "raw/n.raw" in inputs.files


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_an_input_list_may_hold_either_layout(tmp_path, axes):
    pixels = np.float32(write_photo(tmp_path / "a.png"))
    pixels.transpose(axes).copy().tofile(tmp_path / "a.raw")
    (tmp_path / "input_list.txt").write_text("a.raw")
    (values,) = fed(model(tensor("1 3 30 40")), tmp_path / "input_list.txt")
    np.testing.assert_array_equal(values[0], pixels.transpose(2, 0, 1))


def labels_of(graph, source, labels):
    return [batch.labels.item() for batch in open_inputs(graph, source, labels=labels)]


@pytest.mark.parametrize(
    ("folders", "label2id", "expected"),
    [
        (["cat", "dog"], None, [0, 1]),
        (["2", "10"], None, [2, 10]),
        (["cat", "sea_lion"], {"Sea lion": 4, "tabby, cat": 7}, [7, 4]),
        (["cat", "dog"], {"LABEL_0": 0, "LABEL_1": 1}, [0, 1]),
        (["cat", "dog"], {"cat": 0, "wolf": 1}, "no class 'dog'"),
    ],
)
def test_class_folders_give_labels(tmp_path, folders, label2id, expected):
    write_json(tmp_path / "config.json", label2id=label2id)
    for name in folders:
        write_photo(tmp_path / "photos" / name / "more" / "a.png")
    arguments = model_in(tmp_path, tensor("? 4 4 3", "uint8")), tmp_path / "photos", tmp_path / "photos"
    if isinstance(expected, str):
        with pytest.raises(FileError, match=expected):
            labels_of(*arguments)
    else:
        assert labels_of(*arguments) == expected


def test_labels_may_be_names(tmp_path):
    write_json(write_tokenizer(tmp_path) / "config.json", id2label={"0": "NEGATIVE", "1": "POSITIVE"})
    (tmp_path / "a.csv").write_text("text,label\ngood,positive\nbad,negative\n")
    (tmp_path / "labels.txt").write_text("positive\nNEGATIVE\n")
    graph = model_in(tmp_path, *TOKENS.inputs)
    for labels in ("label", tmp_path / "labels.txt"):
        assert labels_of(graph, tmp_path / "a.csv", labels) == [1, 0]
