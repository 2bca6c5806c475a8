"""Each form of dumps, their names and shapes, and what is refused."""

import codecs
import json
import tracemalloc

import numpy as np
import pytest
from onnx import helper
from safetensors.numpy import save_file

from qinspect.analysis.measure.device.dumped import DumpedDevice
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.errors import FileError
from qinspect.inputs import open_inputs
from tests.dumps.device import (
    CONVS,
    assert_plays,
    codes_name,
    images,
    iterations_of,
    plain_name,
    play,
    polygraphy_json,
    run_device,
    save_graph,
    save_model,
    to_reals,
    write_folders,
    write_npz,
    write_polygraphy,
)

X = images(12)
CODES, UNROUNDED = run_device(X)


def write_safetensors(folder, arrays):
    save_file(arrays, folder / "dumps.safetensors")
    return folder / "dumps.safetensors"


def write_iteration_files(folder, arrays):
    for number, each in enumerate(iterations_of(arrays)):
        (folder / f"{number:010}.json").write_text(polygraphy_json({"trt-runner-N0": [each]}))
    return folder


def write_archives(folder, arrays):
    for number, each in enumerate(iterations_of(arrays)):
        np.savez(folder / f"sample{number}.npz", **each)
    return folder


def write_stacks(folder, arrays):
    for name, array in arrays.items():
        np.save(folder / plain_name(name), array)
    return folder


FORMS = {
    "npz": write_npz,
    "compressed": lambda folder, arrays: write_npz(folder, arrays, np.savez_compressed),
    "batch axis": lambda folder, arrays: write_npz(folder, {name: x[:, None] for name, x in arrays.items()}),
    "flattened": lambda folder, arrays: write_npz(folder, {name: x.reshape(len(x), -1) for name, x in arrays.items()}),
    "fortran": lambda folder, arrays: write_npz(folder, {name: np.asfortranarray(x) for name, x in arrays.items()}),
    "big-endian": lambda folder, arrays: write_npz(folder, {name: x.astype(">f4") for name, x in arrays.items()}),
    "safetensors": write_safetensors,
    "raw": write_folders,
    "native": lambda folder, arrays: write_folders(folder, arrays, "_native.raw"),
    "nested": lambda folder, arrays: write_folders(folder, arrays, name=str),
    "npy": lambda folder, arrays: write_folders(folder, arrays, ".npy", subfolder="sample {}"),
    "stacks": write_stacks,
    "archives": write_archives,
    "polygraphy": write_polygraphy,
    "polygraphy batches": lambda folder, arrays: write_polygraphy(folder, arrays, 5),
    "polygraphy folder": write_iteration_files,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_samples_in_order(model, tmp_path, form):
    device = assert_plays(model, FORMS[form](tmp_path, CODES), X, CODES)
    samples = "3 runs of up to 5 samples" if form == "polygraphy batches" else "12 samples"
    assert device.notes[0].startswith(f"Read 6 tensors for {samples}")
    assert not device.unmatched


@pytest.mark.parametrize("form", ["npz", "batch axis", "raw", "npy", "polygraphy", "polygraphy batches"])
@pytest.mark.parametrize("samples", [12, 2])
def test_a_fixed_batch_is_filled_as_the_inputs_are(tmp_path, form, samples):
    codes = {name: x[:samples] for name, x in CODES.items()}
    filled = {name: np.concatenate([x] * max(4 // samples, 1)) for name, x in codes.items()}
    assert_plays(save_model(tmp_path / "model.onnx", 4), FORMS[form](tmp_path, codes), X[:samples], filled)


def test_raw_files_may_hold_a_whole_batch(tmp_path):
    runs = {name: x.reshape(3, 4, -1) for name, x in CODES.items()}
    assert_plays(save_model(tmp_path / "model.onnx", 4), write_folders(tmp_path, runs), X, CODES)


@pytest.mark.parametrize("suffix", [".raw", ".npy"])
@pytest.mark.parametrize("name", [plain_name, lambda name: name.removeprefix("/")])
def test_a_flat_folder_holds_one_sample(model, tmp_path, name, suffix):
    codes = {key: CODES[key][:1] for key in CONVS}
    _, runs = play(model, write_folders(tmp_path, codes, suffix, name, subfolder=""), X[:2])
    np.testing.assert_array_equal(runs[0][codes_name(CONVS[3])], codes[CONVS[3]])
    assert runs[1] is None


def test_the_samples_can_differ_in_size(tmp_path):
    samples = [images(1, width=width) for width in (10, 7, 7, 13)]
    codes = [run_device(x)[0] for x in samples]
    dumps = write_folders(tmp_path, {name: [each[name] for each in codes] for name in CONVS})
    _, runs = play(save_model(tmp_path / "model.onnx", width="w"), dumps, samples)
    for values, expected in zip(runs, codes, strict=True):
        np.testing.assert_array_equal(values[codes_name(CONVS[2])], expected[CONVS[2]], strict=True)


@pytest.mark.parametrize(
    "rename",
    [
        codes_name,
        str.upper,
        "{}:0".format,
        "{}_nhwc".format,
        "board7.{}.final".format,
        lambda name: f"{len(name)}-{name}",
    ],
)
def test_names_may_be_respelled(model, tmp_path, rename):
    arrays = {rename(name): x for name, x in CODES.items()}
    others = {"timings": np.zeros(3), "/net/conv1/out/mean": np.zeros(8)}
    device = assert_plays(model, write_npz(tmp_path, arrays | others | {"weight0": np.zeros(1)}), X, CODES)
    assert device.unmatched == list(others)
    assert "weights or other constants: 'weight0'" in device.notes[-1]


def test_a_dequantizers_output_names_its_tensor(model, tmp_path):
    name = CONVS[0]
    assert_plays(model, write_npz(tmp_path, {"real4": to_reals(name, CODES[name])}), X, {name: CODES[name]})


def test_of_two_dumps_of_a_tensor_the_codes_are_read(model, tmp_path):
    write_folders(tmp_path, {name: x + 0.05 for name, x in UNROUNDED.items() if name in CONVS})
    device = assert_plays(model, write_folders(tmp_path, CODES, "_native.raw"), X, CODES)
    assert "under another name too" in device.notes[-1]


def rounded_graph(path, nodes, shape, constants=()):
    """A model whose nodes start from "r", which is the input "x" rounded to eighths, and end in "y"."""
    first = [helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"])]
    first.append(helper.make_node("DequantizeLinear", ["q", "s", "z"], ["r"]))
    parameters = {"s": np.float32(1 / 8), "z": np.int8(0), **dict(constants)}
    return save_graph(path / "model.onnx", first + nodes, {"x": shape}, {"y": None}, parameters)


def eighths(*shape):
    return (np.random.default_rng(0).integers(-100, 100, shape) / 8).astype(np.float32)


@pytest.mark.parametrize("fault", [0, 30])
@pytest.mark.parametrize("meant", ["a.b", "a/b", None])
def test_a_name_that_fits_two_tensors_is_settled_by_the_values_or_reported(tmp_path, meant, fault):
    steps = [("Neg", "r", "first"), ("Abs", "first", "a.b"), ("Neg", "a.b", "a/b"), ("Neg", "a/b", "y")]
    model = rounded_graph(tmp_path, [helper.make_node(op, [x], [y]) for op, x, y in steps], ["n", 50])
    x = eighths(2, 50)
    first = fault - x
    values = {"a.b": np.abs(first), "a/b": -np.abs(first), None: x}[meant]
    device, _ = play(model, write_npz(tmp_path, {"x": x, "first": first, "a_b": values}), x)
    assert [tensor.key for tensor in device.tensors] == ["q", "first", *filter(None, [meant])]
    assert ("fits several tensors" in device.notes[-1]) == (meant is None)


@pytest.mark.parametrize("batch", ["n", 2])
@pytest.mark.parametrize("stack", ["samples first", "one run", "folders"])
def test_the_sample_may_lie_on_another_axis_and_a_tensor_may_not_vary(tmp_path, stack, batch):
    nodes = [
        helper.make_node("Transpose", ["r"], ["steps"], perm=[1, 0, 2]),
        helper.make_node("Neg", ["table"], ["positions"]),
        helper.make_node("Add", ["steps", "positions"], ["y"]),
    ]
    table = eighths(5, 1, 7)
    x = eighths(4, 5, 7)
    y = x.transpose(1, 0, 2) - table
    if stack == "folders":
        dumps = write_folders(tmp_path, {"positions": [-table] * 4, "y": y.transpose(1, 0, 2)})
    else:
        dumps = write_npz(tmp_path, {"positions": -table, "y": y if stack == "one run" else y.transpose(1, 0, 2)})
    _, runs = play(rounded_graph(tmp_path, nodes, [batch, 5, 7], {"table": table}), dumps, x)
    np.testing.assert_array_equal(np.concatenate([values["y"] for values in runs], axis=1), y, strict=True)
    np.testing.assert_array_equal(runs[-1]["positions"], -table, strict=True)


def test_of_polygraphys_runners_the_device_is_read(model, tmp_path):
    faulty = run_device(X, "no bias", 2)[0]
    runners = {"onnxrt-runner-N0": iterations_of(CODES), "trt-runner-N0": iterations_of(faulty)}
    (tmp_path / "both.json").write_bytes(codecs.BOM_UTF8 + polygraphy_json(runners).replace("\n", "\r\n").encode())
    assert_plays(model, tmp_path / "both.json", X, faulty)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (polygraphy_json({"trt-runner-N0": [{}], "trt-runner-N1": [{}]}), "save those of the device alone"),
        (polygraphy_json({"trt": iterations_of(CODES)[:1]}).replace('"array"', '"tensor"'), "pickled torch tensor"),
        (polygraphy_json({"trt": [{"scores": np.array([{}])}]}), "must hold plain numbers"),
        (polygraphy_json({"trt": iterations_of(CODES)[:1]})[:700], "ends inside an array"),
        (json.dumps([{"image": {"array": ""}}]), "not what `polygraphy run --save-outputs` writes"),
        ("[" * 100_000, "damaged"),
    ],
    ids=lambda text: text[:20],
)
def test_other_json_is_refused(model, tmp_path, text, cause):
    (tmp_path / "dumps.json").write_text(text)
    with pytest.raises(FileError, match=cause):
        play(model, tmp_path / "dumps.json", X)


@pytest.mark.parametrize("wrong", [np.s_[:, :7], np.s_[:, :4], np.s_[:11]])
def test_a_wrong_shape_is_refused_with_both_sizes(model, tmp_path, wrong):
    cut = CODES[CONVS[0]][wrong]
    with pytest.raises(FileError) as raised:
        play(model, write_npz(tmp_path, CODES | {CONVS[0]: cut}), X)
    assert all(part in str(raised.value) for part in ("dumps.npz", CONVS[0], f"{cut.size:,} values", "11,520 values"))


def test_of_two_arrays_the_one_with_the_wrong_shape_is_named(model, tmp_path):
    with pytest.raises(FileError, match=f"'{CONVS[1]}' has the wrong size"):
        play(model, write_npz(tmp_path, {CONVS[0]: CODES[CONVS[0]], CONVS[1]: CODES[CONVS[1]][:, :4]}), X)


@pytest.mark.parametrize("sample", [0, 10])
@pytest.mark.parametrize("size", [0, 1920, 3836])
def test_a_raw_file_of_the_wrong_size_is_refused(model, tmp_path, sample, size):
    file = write_folders(tmp_path, UNROUNDED) / f"Result_{sample}" / "_net_conv2_out.raw"
    file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(FileError, match=f"wrong size: {size:,} bytes, but .* 3,840 as float32") as raised:
        play(model, tmp_path / "dumps", X)
    assert raised.value.path == file


def test_a_missing_file_or_sample_is_refused(model, tmp_path):
    dumps = write_folders(tmp_path, CODES)
    (dumps / "Result_3" / "scores.raw").unlink()
    with pytest.raises(FileError, match="Result_3: it lacks 'scores'"):
        play(model, dumps, X)
    (dumps / "Result_3").rename(tmp_path / ".moved")
    with pytest.raises(FileError, match="Result_3 is missing"):
        play(model, dumps, X)
    with pytest.raises(FileError, match="lie deeper"):
        play(model, tmp_path, X)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"other": X}, "no name in it .* 'other', not 'image'"),
        ({}, "no arrays"),
        ({"w0": X}, "no tensor that the model"),
    ],
)
def test_dumps_that_match_nothing_are_refused(model, tmp_path, arrays, cause):
    with pytest.raises(FileError, match=cause):
        play(model, write_npz(tmp_path, arrays), X)


@pytest.mark.parametrize("form", ["compressed", "safetensors", "polygraphy batches"])
def test_a_batch_is_read_without_the_other_samples(model, tmp_path, form):
    arrays = {CONVS[0]: np.concatenate([UNROUNDED[CONVS[0]]] * 300)}
    dumps = write_polygraphy(tmp_path, arrays, 3600) if "polygraphy" in form else FORMS[form](tmp_path, arrays)
    study = Study(StudySpec(model))
    batches = list(open_inputs(study.graph, X))
    DumpedDevice(study, dumps, batches[0])  # loads the runtime and the kernels
    tracemalloc.start()
    device = DumpedDevice(study, dumps, batches[0])
    assert all(device.run(batch) for batch in batches * 5)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < arrays[CONVS[0]].nbytes / 4


@pytest.mark.parametrize("form", ["npz", "compressed", "safetensors", "npy", "raw", "polygraphy"])
def test_damaged_dumps_are_read_or_refused(model, tmp_path, form, mutants=25):
    random = np.random.default_rng(len(form))
    dumps = FORMS[form](tmp_path, {name: UNROUNDED[name][:2] for name in (CONVS[3], "/net/pool", "scores")})
    files = sorted(file for file in tmp_path.rglob("*") if file.is_file())
    refused = 0
    for _ in range(mutants):
        file = random.choice(files)
        whole = file.read_bytes()
        damaged = bytearray(whole)
        at = random.choice([random.integers(len(whole)), random.integers(200) % len(whole), -random.integers(1, 40)])
        damaged[at : at + random.choice([1, 1, 1, 4, len(whole)])] = random.choice([random.bytes(1), b"9", b"\xff" * 4])
        file.write_bytes(damaged)
        try:
            play(model, dumps, X[:2])
        except FileError:
            refused += 1
        file.write_bytes(whole)
    assert refused
