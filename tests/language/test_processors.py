"""Our processors give the arrays that Transformers gives."""

import numpy as np
import pytest
import soundfile
import transformers
from transformers.image_utils import load_image

from tests.inputs.folders import VOCABULARY, write_json, write_photo, write_tone
from tests.inputs.graphs import fed, model, tensor

KINDS = ["Beit", "Bit", "CLIP", "ConvNext", "DeiT", "Detr", "MobileNetV1", "MobileNetV2", "Segformer", "Siglip", "ViT"]
SETTINGS = [
    *((kind, {}) for kind in KINDS),
    *((kind, {"size": 48}) for kind in KINDS),
    ("ConvNext", {"size": 48, "crop_pct": 0.9, "resample": 1}),
    ("Bit", {"size": {"shortest_edge": 20}, "crop_size": {"height": 33, "width": 24}, "do_normalize": False}),
    ("Detr", {"size": {"shortest_edge": 50, "longest_edge": 70}}),
    ("ViT", {"size": [20, 30], "do_rescale": False, "image_mean": 3.0}),
]


@pytest.mark.parametrize("is_saved_in_full", [False, True])
@pytest.mark.parametrize(("kind", "settings"), SETTINGS)
def test_images(tmp_path, kind, settings, is_saved_in_full):
    write_json(tmp_path / "preprocessor_config.json", image_processor_type=f"{kind}ImageProcessor", **settings)
    theirs = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained(tmp_path)
    if is_saved_in_full:
        theirs.save_pretrained(tmp_path)
    for width, height in ((61, 47), (35, 90)):
        write_photo(path := tmp_path / "a.png", width, height)
        (ours,) = fed(model(tensor("? ? ? ?")), path, processor=tmp_path)
        expected = theirs(load_image(str(path)), return_tensors="np")["pixel_values"]
        np.testing.assert_array_equal(ours, expected, strict=True)


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize("length", [None, 3000, 5000])
def test_waveforms(tmp_path, length, has_mask):
    theirs = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=has_mask)
    theirs.save_pretrained(tmp_path)
    path = write_tone(tmp_path / "a.flac", 16_000)
    fixed = {"padding": "max_length", "max_length": length, "truncation": True} if length else {}
    expected = theirs(soundfile.read(path)[0], sampling_rate=16_000, return_tensors="np", **fixed)["input_values"]
    (ours,) = fed(model(tensor(f"? {length or '?'}")), path, processor=tmp_path)
    np.testing.assert_array_equal(ours, expected, strict=True)


@pytest.mark.parametrize("bands", [80, 128])
def test_log_mel_spectrograms(tmp_path, bands):
    theirs = transformers.WhisperFeatureExtractor(bands, chunk_length=1)
    theirs.save_pretrained(tmp_path)
    path = write_tone(tmp_path / "a.wav", 16_000)
    expected = theirs(soundfile.read(path)[0], sampling_rate=16_000, return_tensors="np")["input_features"]
    (ours,) = fed(model(tensor(f"? {bands} 100")), path, processor=tmp_path)
    np.testing.assert_allclose(ours, expected, atol=1e-4, strict=True)


@pytest.mark.parametrize("settings", [{}, {"do_lower_case": False, "padding_side": "left", "truncation_side": "left"}])
def test_tokens(tmp_path, settings):
    write_json(tmp_path / "tokenizer_config.json", tokenizer_class="BertTokenizer", **settings)
    (tmp_path / "vocab.txt").write_text("\n".join(VOCABULARY))
    lines = ["Good fílms", "bad, [SEP] bad films, good film", "who"]
    (tmp_path / "a.txt").write_text("\n".join(lines), encoding="utf-8")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    expected = theirs(lines, padding="max_length", max_length=7, truncation=True)
    graph = model(*(tensor("3 7", "int64", name) for name in expected))
    for name in expected:
        assert fed(graph, tmp_path / "a.txt", name, processor=tmp_path)[0].tolist() == expected[name]
