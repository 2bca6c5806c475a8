"""Small Hugging Face folders, and the files that go with them."""

import json
from dataclasses import replace

import numpy as np
import soundfile
from PIL import Image
from tokenizers import BertWordPieceTokenizer

from tests.inputs.graphs import model

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "##s", ",", "Good"]


def write_json(path, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings))
    return path.parent


def write_tokenizer(folder):
    folder.mkdir(exist_ok=True)
    BertWordPieceTokenizer({token: id for id, token in enumerate(VOCABULARY)}).save(str(folder / "tokenizer.json"))
    return folder


def model_in(folder, *inputs):
    return replace(model(*inputs), path=folder / "model.onnx")


def write_photo(path, width=40, height=30):
    """Writes a smooth picture, and returns its pixels."""
    path.parent.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng([width, height]).integers(0, 256, (4, 4, 3), np.uint8)
    Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC).save(path)
    return np.asarray(Image.open(path))


def tone(rate, seconds=0.25):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


def write_tone(path, rate, seconds=0.25, channels=1):
    soundfile.write(path, np.stack([tone(rate, seconds)] * channels, 1), rate)
    return path
