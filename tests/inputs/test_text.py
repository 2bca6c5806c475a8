"""Finding and reading text for a checkpoint. None of this needs torch."""

import json

import pytest

import qinspect
from qinspect.engines import language
from qinspect.errors import FileError, MissingExtra
from qinspect.inputs.text import open_text
from tests.checkpoints.helpers import FIXTURES


def documents(source):
    return "".join(open_text(source).pieces()).split("\n\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_plain_text_from_windows(encoding, tmp_path):
    (tmp_path / "a.TXT").write_bytes("\ufeffone\r\ntwo é".encode(encoding))
    assert documents(tmp_path / "a.TXT") == ["one\ntwo é"]


def test_each_form_of_a_record(tmp_path):
    chat = {"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]}
    lines = [
        json.dumps(each, ensure_ascii=False) for each in ({"id": 1, "text": "a\u2028b"}, "bare", {"text": None}, chat)
    ]
    (tmp_path / "a.jsonl").write_text("\n\n".join([*lines, r'"half \ud83d"']), encoding="utf-8")
    assert documents(tmp_path / "a.jsonl") == ["a\u2028b", "bare", "hi", "hello", "half ?"]


def test_chats_in_parts_and_from_sharegpt(tmp_path):
    parts = [{"type": "image_url"}, {"type": "text", "text": "look"}]
    openai = {"messages": [{"content": parts}, {"content": None}, {"content": "seen"}]}
    sharegpt = {"conversations": [{"from": "human", "value": "hi"}, {"from": "gpt", "value": "hello"}]}
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(openai)}\n{json.dumps(sharegpt)}")
    assert documents(tmp_path / "a.jsonl") == ["look", "seen", "hi", "hello"]


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
def test_only_what_is_used_is_read(name, tmp_path):
    (tmp_path / name).write_bytes(b'"some words"\n' * 20_000 + b"\xff")
    pieces = open_text(tmp_path / name).pieces()
    assert "some words" in next(pieces)
    with pytest.raises(FileError, match="not UTF-8"):
        list(pieces)


def test_pieces_join_to_the_documents(tmp_path, monkeypatch):
    monkeypatch.setattr("qinspect.inputs.text._PIECE_CHARACTERS", 2)
    for name, content in {"a.txt": "     one \n  two   ", "b.txt": " \n   ", "c.txt": "three"}.items():
        (tmp_path / name).write_text(content)
    assert documents(tmp_path) == ["     one \n  two   ", "three"]


def test_a_folder_a_glob_and_a_list(tmp_path):
    folder = tmp_path / "texts [1]"
    (folder / "more").mkdir(parents=True)
    for name in ("b.txt", "a.txt", "more/c.txt", ".hidden.txt", "picture.png"):
        (folder / name).write_text(name)
    assert documents(folder) == ["a.txt", "b.txt", "more/c.txt"]
    assert open_text(folder).description.endswith("(3 files; 1 other file skipped)")
    assert documents(f"{tmp_path}/*/*.txt") == ["a.txt", "b.txt"]
    assert documents([folder / "b.txt", folder / "more"]) == ["b.txt", "more/c.txt"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b" \n", "holds no text"),
        ("a.txt", "é".encode("latin-1"), "not UTF-8"),
        ("a.txt", "plain".encode("utf-16-le"), "not UTF-8"),
        ("a.npz", b"PK", "a checkpoint runs on text"),
        ("a.jsonl", b'{"text": "a', "line 1 is not JSON"),
        ("a.jsonl", b'\n{"prompt": "a"}', 'line 2 has prompt, but no "text"'),
    ],
)
def test_bad_text_is_named(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FileError, match=cause):
        qinspect.inspect(FIXTURES / "awq", inputs=tmp_path / name)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rank": True}, "needs the float model"),
        ({"labels": "y"}, "no use for --labels"),
        ({"max_samples": 0}, "at least 1"),
    ],
)
def test_options_that_cannot_apply(options, cause, tmp_path):
    (tmp_path / "a.txt").write_text("some text")
    with pytest.raises(FileError, match=cause):
        qinspect.inspect(FIXTURES / "awq", inputs=tmp_path / "a.txt", **options)


def test_without_torch_the_extra_is_named(monkeypatch):
    monkeypatch.setattr(language, "find_spec", lambda name: None)
    with pytest.raises(MissingExtra, match="needs the torch extra"):
        language.require_torch(FIXTURES / "awq")


def test_a_glob_in_the_home_folder_comes_in_natural_order(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    for name in ("10", "2"):
        (tmp_path / f"{name}.txt").write_text(name)
    assert documents("~/*.txt") == ["2", "10"]
