import numpy as np
import pytest
from PIL import Image

from qinspect.engines import RunOptions, engine_for
from qinspect.errors import FileError
from qinspect.formats import read
from qinspect.inputs import feed_for, open_inputs
from qinspect.model.request import Preprocessing
from tests.inputs.graphs import fed, model, tensor

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
AS_THEY_ARE = Preprocessing(mean=(0,), std=(1,))


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "cats").mkdir()
    Image.fromarray(PIXELS).save(tmp_path / "cats/one.PNG")
    (tmp_path / "labels.txt").write_text("cat")
    return tmp_path


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("1 4 6 3", PIXELS[None]),
        ("? 3 ? ?", PIXELS.transpose(2, 0, 1)[None]),
        ("3 4 6", PIXELS.transpose(2, 0, 1)),
        ("1 4 6", (PIXELS @ [0.299, 0.587, 0.114])[None]),
        ("1 1 4 6", (PIXELS @ [0.299, 0.587, 0.114])[None, None]),
    ],
)
def test_layouts(photos, shape, expected):
    (array,) = fed(model(tensor(shape)), photos, preprocessing=AS_THEY_ARE)
    assert array.shape == expected.shape and array.flags.c_contiguous
    np.testing.assert_allclose(array, expected, atol=0.51)


def test_mean_std_and_channel_order_are_applied_and_stated(photos):
    asked = Preprocessing(mean=(1, 2, 3), std=(2,), channel_order="bgr")
    inputs = open_inputs(model(tensor("1 3 4 6")), photos, preprocessing=asked)
    expected = ((PIXELS[..., ::-1] - [1, 2, 3]) / 2).transpose(2, 0, 1)
    np.testing.assert_array_equal(next(iter(inputs)).arrays["key/x"][0], expected)
    assert inputs.preprocessing == (
        "x: images turned upright, stretched to 6x4 (bilinear), NCHW, BGR, (pixel - [1, 2, 3]) / 2."
    )


def test_a_rotated_photo_is_turned_upright_and_resized(tmp_path):
    exif, sideways = Image.Exif(), np.zeros((32, 64), np.uint8)
    exif[0x0112], sideways[:, :32] = 6, 255  # the left half is the top
    Image.fromarray(sideways).save(tmp_path / "IMG.JPG", exif=exif)
    (array,) = fed(model(tensor("1 8 2 3", "uint8")), tmp_path)
    assert array[0, :3].min() > 250 and array[0, 5:].max() < 5


def test_sixteen_bit_pixels_are_scaled_not_clipped(tmp_path):
    Image.fromarray(np.full((2, 2), 257 * 100, np.uint16)).save(tmp_path / "deep.png")
    assert fed(model(tensor("1 2 2 1", "uint8")), tmp_path)[0].ravel().tolist() == [100] * 4


@pytest.mark.parametrize(("scale", "zero_point"), [(1, -128), (1 / 255, -128), (2 / 255, -1)])
def test_a_usual_input_range_needs_no_options(photos, scale, zero_point):
    (codes,) = fed(model(tensor("1 4 6 3", "int8", scale=scale, zero_point=zero_point)), photos)
    np.testing.assert_allclose(codes[0], PIXELS.astype(int) - 128, atol=1)


def test_arrays_of_pixels_take_mean_and_std_too():
    (array,) = fed(model(tensor("1 4 6 3")), PIXELS, preprocessing=Preprocessing(std=(255,)))
    np.testing.assert_allclose(array[0], PIXELS / 255)


@pytest.mark.parametrize(
    ("wanted", "asked", "message"),
    [
        (tensor("1 4 6 3"), Preprocessing(), "pass --mean and --std"),
        (tensor("1 4 6 3", "int8", scale=0.0186, zero_point=-14), Preprocessing(), "pass --mean and --std"),
        (tensor("1 4 6 1"), Preprocessing(mean=(1, 2, 3)), "--mean has 3 values"),
        (tensor("1 4 6 3"), Preprocessing(std=(0,)), "must not be 0"),
        (tensor("1 3 8 3"), AS_THEY_ARE, "does not say how to lay out"),
        (tensor("1 64"), AS_THEY_ARE, "does not say how to lay out"),
    ],
)
def test_nothing_is_guessed(photos, wanted, asked, message):
    with pytest.raises(FileError, match=message):
        open_inputs(model(wanted), photos, preprocessing=asked)


def test_a_damaged_image_is_named(photos):
    (photos / "zebra.jpg").write_bytes(b"\xff\xd8 half a download")
    with pytest.raises(FileError, match=r"zebra\.jpg"):
        fed(model(tensor("1 4 6 3", "uint8")), photos)


def test_a_trained_model_and_its_twin_recognise_the_photos(shared):
    graph, twin = (read(shared / f"corpus/tflite/tflm_mnist_lstm_{kind}.tflite") for kind in ("int8", "float"))
    batches = list(open_inputs(graph, shared / "corpus/inputs/mnist"))
    for each, feeds in (graph, [b.arrays for b in batches]), (twin, [feed_for(twin, graph, b) for b in batches]):
        session = engine_for(each).open([], RunOptions(1))
        assert [session.run(feed)[each.outputs[0].key].argmax() for feed in feeds] == list(range(10))


def test_an_open_width_is_said_to_be_kept(photos):
    inputs = open_inputs(model(tensor("1 3 8 ?")), photos, preprocessing=AS_THEY_ARE)
    assert next(iter(inputs)).arrays["key/x"].shape == (1, 3, 8, 6)
    assert "a height of 8 at their own width" in inputs.preprocessing
