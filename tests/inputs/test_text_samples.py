"""Pairs of texts, and tables of text, as people save them."""

import csv
import random

import pytest

from qinspect.errors import FileError
from qinspect.inputs import open_inputs
from qinspect.inputs.text_samples import row_samples
from tests.inputs.folders import write_tokenizer
from tests.inputs.graphs import model, tensor


def opened(folder, name, text, length="?", **options):
    (folder / name).write_bytes(text.encode())
    graph = model(*(tensor(f"? {length}", "int64", each) for each in ("input_ids", "attention_mask", "token_type_ids")))
    return open_inputs(graph, folder / name, processor=write_tokenizer(folder / "hf"), **options)


def rows(inputs, name="input_ids"):
    return [batch.arrays[f"key/{name}"][0].tolist() for batch in inputs]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeff\r\ngood film\tbad film\t\r\n\t\r\nbad \t good\t\r\n"),
        ("a.txt", 'query\tpassage\tlabel\r\n"good\nfilm"\tbad film\t1\r\nbad\tgood\t0\r\n'),
        ("a.jsonl", '["good film", "bad film"]\n{"text_pair": "good", "text": "bad"}\n'),
        ("a.jsonl", '{"Query": "good film", "passage": "bad film"}\n{"context": "good", "question": "bad", "id": 1}'),
        ("a.csv", "id;Sentence2;Sentence1\n1;bad film;good film\n2;good;bad\n"),
        ("a.tsv", "question\tsentence\ngood film\tbad film\nbad\tgood\n"),
    ],
)
def test_a_pair_is_tokenized_as_two_segments(tmp_path, name, text):
    inputs = opened(tmp_path, name, text)
    assert rows(inputs) == [[2, 5, 7, 3, 6, 7, 3], [2, 6, 3, 5, 3]]
    assert rows(inputs, "token_type_ids") == [[0, 0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1]]
    assert "as a pair" in inputs.preprocessing


def test_the_longer_text_of_a_pair_is_cut_and_its_label_is_kept(tmp_path):
    inputs = opened(tmp_path, "a.csv", "premise,hypothesis,label\ngood,bad bad bad bad,1\n", 6, labels="label")
    assert rows(inputs) == [[2, 5, 3, 6, 6, 3]]
    assert [batch.labels.item() for batch in inputs] == [1]


def test_two_columns_of_sentences_need_no_titles(tmp_path):
    inputs = opened(tmp_path, "a.tsv", "good film\tbad bad bad film\nbad\tgood\n")
    assert rows(inputs) == [[2, 5, 7, 3, 6, 6, 6, 7, 3], [2, 6, 3, 5, 3]]


def test_a_repeated_query_without_spaces_is_no_label(tmp_path):
    inputs = opened(tmp_path, "a.txt", "水的沸点\t水在一百度沸腾\n水的沸点\t猫整天睡觉\n水的沸点\t光很快\n")
    assert inputs.total == 3
    assert "as a pair" in inputs.preprocessing


def test_a_tab_in_few_lines_is_part_of_the_text(tmp_path):
    assert rows(opened(tmp_path, "a.txt", "good\nbad\tfilm\n")) == [[2, 5, 3], [2, 6, 7, 3]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "good\tbad\nbad\tgood\nfilm\n", "line 3 has 1 column"),
        ("a.txt", "good film\t1\n", "no pairs of texts"),
        ("a.txt", "good\tbad\tfilm\n", "no pairs of texts"),
        ("a.txt", "good film\tyes\nbad film\tno\nbad\tno\n", "start with titles"),
        ("a.txt", "My pairs\ngood film\tbad\nbad\tgood\n", "its first row has 'My pairs'"),
        ("a.csv", "Name,Review\nfilm,good good good film\n", "its first row has 'Name'"),
        ("a.csv", "Review text,Star rating\ngood film,5\n", "its first row has 'Review text'"),
        ("a.csv", "text,text_pair\ngood,\n", "line 2 has no text in one"),
        ("a.csv", "text,Text\ngood,bad\n", "several columns"),
        ("a.jsonl", '["good", "bad", "film"]', 'line 1 has no "text"'),
    ],
)
def test_what_is_no_text_or_pair_is_refused(tmp_path, name, text, cause):
    with pytest.raises(FileError, match=cause):
        opened(tmp_path, name, text)


@pytest.mark.parametrize("separator", ",;\t")
def test_any_texts_come_back_as_a_spreadsheet_saved_them(tmp_path, separator):
    generator = random.Random(0)
    texts = ["".join(generator.choices('ab"\n\t,; ', k=6)).strip() + "é" for _ in range(80)]
    pairs = list(zip(texts[::2], texts[1::2], strict=True))
    with (tmp_path / "a.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("text", "text_pair"), *pairs])
    assert [sample.texts for sample in row_samples(tmp_path / "a.csv", takes_tokens=True)] == pairs


def test_one_column_of_a_tsv_file_may_hold_commas(tmp_path):
    (tmp_path / "a.tsv").write_text("text\ngood, film\n")
    assert [sample.texts for sample in row_samples(tmp_path / "a.tsv", takes_tokens=True)] == [("good, film",)]
