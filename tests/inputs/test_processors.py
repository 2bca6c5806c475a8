"""Text, images and sound through a Hugging Face folder. tests/language compares the arrays with Transformers' own."""

import numpy as np
import pytest

from qinspect.errors import FileError
from qinspect.inputs import open_inputs
from qinspect.model.request import Preprocessing
from tests.inputs.folders import VOCABULARY, model_in, tone, write_json, write_photo, write_tokenizer, write_tone
from tests.inputs.graphs import TOKENS, fed, model, tensor

CROP = {"image_processor_type": "CLIPImageProcessor", "size": 30, "crop_size": 20, "image_mean": 0.5, "image_std": 0.5}


def tokens_of(graph, source, **options):
    return [row for batch in fed(graph, source, "input_ids", **options) for row in batch.tolist()]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeffGood films\r\n\r\nbad, film\r\n"),
        ("a.jsonl", '{"text": "Good films"}\n"bad, film"\n'),
        ("a.csv", 'id,Text\n1,Good films\n2,"bad,\nfilm"\n'),
        ("a.csv", 'text\nGood films\n"bad, film"\n'),
        ("a.tsv", "sentence\tlabel\nGood films\t1\nbad, film\t0\n"),
    ],
)
def test_each_line_or_row_is_a_sample(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    folder = write_tokenizer(tmp_path / "hf")
    assert tokens_of(TOKENS, tmp_path / name, processor=folder) == [[2, 5, 7, 8, 3], [2, 6, 9, 7, 3]]


def test_a_quotation_mark_in_a_tsv_file_is_text(tmp_path):
    (tmp_path / "a.tsv").write_text('sentence\tlabel\n"good\t1\nbad" film\t0\n')
    rows = tokens_of(TOKENS, tmp_path / "a.tsv", processor=write_tokenizer(tmp_path))
    assert rows == [[2, 1, 5, 3], [2, 6, 1, 7, 3]]


def test_a_fixed_shape_is_padded_and_cut(tmp_path):
    (tmp_path / "a.txt").write_text("good\nbad bad bad bad film\n")
    graph = model(*(tensor("2 5", "int32", name) for name in ("token_type_ids", "attention_mask", "input_ids")))
    (batch,) = open_inputs(graph, tmp_path / "a.txt", processor=write_tokenizer(tmp_path))
    assert batch.arrays["key/input_ids"].tolist() == [[2, 5, 3, 0, 0], [2, 6, 6, 6, 3]]
    assert batch.arrays["key/attention_mask"].tolist() == [[1, 1, 1, 0, 0], [1] * 5]
    assert not batch.arrays["key/token_type_ids"].any()


def test_a_vocabulary_is_enough_for_bert_only(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    (tmp_path / "a.txt").write_text("Good films")
    with pytest.raises(FileError, match=r"write a tokenizer\.json"):
        tokens_of(TOKENS, tmp_path / "a.txt", processor=tmp_path)
    write_json(tmp_path / "tokenizer_config.json", tokenizer_class="BertTokenizer", do_lower_case=False)
    assert tokens_of(TOKENS, tmp_path / "a.txt", processor=tmp_path) == [[2, 10, 7, 8, 3]]


@pytest.mark.parametrize("settings", [{"add_bos_token": False, "bos_token": "[CLS]"}, {"never_split": ["films"]}])
def test_a_tokenizer_setting_is_not_ignored(tmp_path, settings):
    write_json(write_tokenizer(tmp_path) / "tokenizer_config.json", **settings)
    (tmp_path / "a.txt").write_text("films")
    with pytest.raises(FileError, match=f"setting {next(iter(settings))}"):
        open_inputs(TOKENS, tmp_path / "a.txt", processor=tmp_path)


@pytest.mark.parametrize("place", [".", "onnx"])
def test_a_processor_is_found_and_stated(tmp_path, place):
    (tmp_path / place).mkdir(exist_ok=True)
    write_json(tmp_path / "preprocessor_config.json", **CROP)
    pixels = write_photo(tmp_path / "a.png")
    inputs = open_inputs(model_in(tmp_path / place, tensor("? 20 20 3")), tmp_path / "a.png")
    np.testing.assert_allclose(next(iter(inputs)).arrays["key/x"][0], pixels[5:25, 10:30] / 127.5 - 1, atol=1e-6)
    assert f"images by {tmp_path / 'preprocessor_config.json'}" in inputs.preprocessing
    assert tmp_path / "preprocessor_config.json" in inputs.files


def test_the_sizes_follow_a_model_of_another_size(tmp_path):
    write_json(tmp_path / "preprocessor_config.json", **CROP | {"size": 60, "crop_size": 40})
    pixels = write_photo(tmp_path / "a.png")
    inputs = open_inputs(model_in(tmp_path, tensor("20 20 3")), tmp_path / "a.png")
    np.testing.assert_allclose(next(iter(inputs)).arrays["key/x"], pixels[5:25, 10:30] / 127.5 - 1, atol=1e-6)
    assert "changed to suit the model's 20x20" in inputs.preprocessing


@pytest.mark.parametrize(("storage", "scaling"), [("float32", Preprocessing((0,), (1,))), ("uint8", Preprocessing())])
def test_stated_scaling_and_plain_pixels_come_before_a_found_processor(tmp_path, storage, scaling):
    write_json(tmp_path / "preprocessor_config.json", **CROP)
    pixels = write_photo(tmp_path / "a.png")
    inputs = open_inputs(model_in(tmp_path, tensor("? 30 40 3", storage)), tmp_path / "a.png", preprocessing=scaling)
    np.testing.assert_array_equal(next(iter(inputs)).arrays["key/x"][0], pixels)
    assert "preprocessor_config.json was not used" in inputs.preprocessing


@pytest.mark.parametrize(("scale", "zero_point", "is_used"), [(1 / 255, -128, False), (2 / 255, 0, True)])
def test_a_found_processor_must_suit_the_inputs_range(tmp_path, scale, zero_point, is_used):
    write_json(tmp_path / "preprocessor_config.json", **CROP)
    write_photo(tmp_path / "a.png")
    graph = model_in(tmp_path, tensor("? 20 20 3", "int8", scale=scale, zero_point=zero_point))
    assert ("cropped" in open_inputs(graph, tmp_path / "a.png").preprocessing) == is_used


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"do_flip_channel_order": True}, "setting do_flip_channel_order = true"),
        ({"crop_pct": 0.9}, "setting crop_pct"),
        ({"do_pad": True}, "setting do_pad"),
        ({"size": {"max_height": 9, "max_width": 9}}, "max_height"),
        ({"image_std": 0}, "not finite"),
        ({"image_processor_type": "DonutImageProcessor"}, "preprocessor 'Donut'"),
        ({"image_processor_type": None}, "known kind"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, settings, cause):
    write_json(tmp_path / "preprocessor_config.json", **CROP | settings)
    write_photo(tmp_path / "a.png")
    with pytest.raises(FileError, match=cause):
        open_inputs(model_in(tmp_path, tensor("? 3 20 20")), tmp_path / "a.png")


@pytest.mark.parametrize(("name", "rate", "channels"), [("a.wav", 44_100, 2), ("a.FLAC", 8000, 1)])
def test_sound_is_resampled(tmp_path, name, rate, channels):
    write_json(tmp_path / "preprocessor_config.json", sampling_rate=16_000)
    write_tone(tmp_path / name, rate, channels=channels)
    write_photo(tmp_path / "cover.png")
    (values,) = fed(model_in(tmp_path, tensor("? 1 ?")), tmp_path)
    np.testing.assert_allclose(values[0, 0, 200:-200], tone(16_000)[200:-200], atol=1e-3)


def test_sound_without_a_processor_keeps_one_rate(tmp_path):
    graph = model_in(tmp_path, tensor("3000"))
    inputs = open_inputs(graph, write_tone(tmp_path / "a.wav", 8000))
    np.testing.assert_allclose(next(iter(inputs)).arrays["key/x"], np.pad(tone(8000), (0, 1000)), atol=1e-4)
    assert "own 8000 Hz, short clips padded" in inputs.preprocessing
    write_tone(tmp_path / "b.wav", 16_000)
    with pytest.raises(FileError, match="16000 Hz, and the files before it 8000 Hz"):
        fed(graph, tmp_path)


def decoder(cache="? 2 ? 4"):
    indices = [tensor("? ?", "int64", name) for name in ("input_ids", "attention_mask", "position_ids")]
    return model(*indices, tensor(cache, name="past_key_values.0.key"), tensor("1", "bool", "use_cache_branch"))


def test_a_decoder_needs_only_tokens(tmp_path):
    np.save(tmp_path / "ids.npy", [[2, 5, 3]])
    (tmp_path / "a.txt").write_text("good")
    for source in (tmp_path / "ids.npy", tmp_path / "a.txt", {"input_ids": [[2, 5, 3]]}, np.array([2, 5, 3])):
        inputs = open_inputs(decoder(), source, processor=write_tokenizer(tmp_path / "hf"))
        ids, mask, positions, cache, switch = next(iter(inputs)).arrays.values()
        assert [each.tolist() for each in (ids, mask, positions)] == [[[2, 5, 3]], [[1, 1, 1]], [[0, 1, 2]]]
        assert (cache.shape, cache.dtype, switch.tolist()) == ((1, 2, 0, 4), np.float32, [False])
        assert "the cache (empty)" in inputs.preprocessing


def test_padding_takes_up_no_position():
    (positions,) = fed(decoder(), {"input_ids": [[0, 0, 5, 7]], "attention_mask": [[0, 0, 1, 1]]}, "position_ids")
    assert positions.tolist() == [[0, 0, 0, 1]]


def test_a_cache_of_fixed_length_is_not_guessed():
    with pytest.raises(FileError, match="does not show how to leave it empty"):
        open_inputs(decoder("? 2 16 4"), {"input_ids": [[5]]})
