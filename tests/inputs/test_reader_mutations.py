"""Damaged text, tables, sound, lists and processor files give batches or a refusal, and nothing else."""

import random

import numpy as np
import pytest

from qinspect.errors import FileError
from qinspect.inputs import open_inputs
from tests.inputs.folders import VOCABULARY, model_in, write_json, write_photo, write_tokenizer, write_tone
from tests.inputs.graphs import tensor
from tests.inputs.test_mutations import MUTATIONS

WORDS = [b"null", b"true", b"-1", b"0", b"1e999", b"[]", b"{}", b'"', b"\n", b",", b"99999999999999999999", b"NaN"]
IDS = tensor("? 6", "int64", "input_ids")
CASES = {
    "a.txt": ("a.txt", IDS, None),
    "a.jsonl": ("a.jsonl", IDS, "label"),
    "text.csv": ("text.csv", IDS, "label"),
    "tokenizer.json": ("a.txt", IDS, None),
    "tokenizer_config.json": ("a.txt", IDS, None),
    "bert/vocab.txt": ("a.txt", IDS, None),
    "config.json": ("text.csv", IDS, "label"),
    "labels.txt": ("a.txt", IDS, "labels.txt"),
    "a.csv": ("a.csv", tensor("? 3"), "label"),
    "input_list.txt": ("input_list.txt", tensor("? 3"), None),
    "a.wav": ("a.wav", tensor("? ?"), None),
    "a.flac": ("a.flac", tensor("? ?"), None),
    "preprocessor_config.json": ("a.wav", tensor("? 500"), None),
    "whisper/preprocessor_config.json": ("a.wav", tensor("? 8 100"), None),
    "clip/preprocessor_config.json": ("a.png", tensor("? 3 8 8"), None),
}


def write_files(folder):
    write_tokenizer(folder)
    write_json(folder / "tokenizer_config.json", model_max_length=9, do_lower_case=True, pad_token={"content": "[PAD]"})
    write_json(folder / "config.json", label2id={"bad": 0, "good": 1}, max_position_embeddings=9, model_type="wav2vec2")
    write_json(folder / "bert/config.json", model_type="bert")
    write_json(folder / "preprocessor_config.json", sampling_rate=8000, do_normalize=True, padding_value=0.0)
    whisper = {"feature_size": 8, "chunk_length": 1, "n_fft": 400, "hop_length": 160, "sampling_rate": 16_000}
    write_json(folder / "whisper/preprocessor_config.json", feature_extractor_type="Whisper", **whisper)
    clip = {"size": {"shortest_edge": 9}, "crop_size": [8, 8], "image_std": [0.5, 1, 2], "resample": 3}
    write_json(folder / "clip/preprocessor_config.json", image_processor_type="CLIP", **clip)
    for name, text in {
        "a.txt": "good films\nbad\n",
        "a.jsonl": '{"text": "good", "label": 1}\n{"text": "film", "label": "bad"}\n',
        "text.csv": 'text,label\n"good, film",good\nbad,0\n',
        "bert/vocab.txt": "\n".join(VOCABULARY),
        "labels.txt": "good\nbad\n",
        "a.csv": "a,b,c,label\n1.5,2,3e2,1\n4,-5,6,0\n",
        "input_list.txt": "#out\nx:=a.raw\n./a.raw\n",
    }.items():
        (folder / name).write_text(text)
    np.float32([1, 2, 3]).tofile(folder / "a.raw")
    write_photo(folder / "a.png", 12, 10)
    for name in ("a.wav", "a.flac"):
        write_tone(folder / name, 16_000, seconds=0.004)


def mutated(original, rng):
    mutant = bytearray(original)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(mutant) + 1)
        mutant[start : start + rng.choice([0, 1, 1, 4])] = rng.choice(
            [rng.randbytes(1), rng.choice(WORDS), str(rng.randrange(10)).encode(), b""]
        )
    return mutant


def count_refusals(path, read, count):
    original = path.read_bytes()
    read()
    refused = 0
    for seed in range(count):
        path.write_bytes(mutated(original, random.Random(seed)))
        try:
            read()
        except FileError:
            refused += 1
    return refused


@pytest.mark.parametrize("name", CASES)
def test_mutated_files_give_batches_or_refusals(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path)
    source, given, labels = CASES[name]
    path = tmp_path / name

    def read():
        for batch in open_inputs(model_in(path.parent, given), source, labels=labels):
            assert np.isfinite(batch.arrays[given.key]).all()

    assert count_refusals(path, read, MUTATIONS // 4) > 0
