"""How the dumps are read is worked out from their values, also if a layer is faulty."""

import numpy as np
import pytest

from tests.dumps.device import (
    CONVS,
    FAULTS,
    NAMES,
    assert_plays,
    channels_last,
    codes_name,
    images,
    play,
    run_device,
    to_reals,
    write_folders,
    write_npz,
)

CODINGS = {
    "int8": lambda name, codes, unrounded: codes,
    "uint8": lambda name, codes, unrounded: (codes.astype(np.int16) + 128).astype(np.uint8),
    "bytes": lambda name, codes, unrounded: codes.view(np.uint8),
    "int16": lambda name, codes, unrounded: codes.astype(np.int16),
    "int32": lambda name, codes, unrounded: codes.astype(np.int32),
    "float codes": lambda name, codes, unrounded: codes.astype(np.float32),
    "unsigned float codes": lambda name, codes, unrounded: codes.astype(np.float32) + 128,
    "float32": lambda name, codes, unrounded: to_reals(name, codes),
    "float16": lambda name, codes, unrounded: to_reals(name, codes).astype(np.float16),
    "unrounded": lambda name, codes, unrounded: unrounded,
}
WRITERS = {"npz": write_npz, "raw": write_folders}


def dumped(run, coding, last=()):
    codes, unrounded = run
    arrays = {name: CODINGS[coding](name, codes[name], unrounded[name]) for name in codes}
    return {name: channels_last(x) if name in last else x for name, x in arrays.items()}


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("last", [(), CONVS], ids=["first", "last"])
@pytest.mark.parametrize("coding", CODINGS)
def test_each_coding_and_layout_gives_the_devices_codes(model, tmp_path, coding, last, form):
    run = run_device(images())
    device = assert_plays(model, WRITERS[form](tmp_path, dumped(run, coding, last)), images(), run[0])
    assert ("channels-last" in " ".join(device.notes)) == bool(last)
    assert device.doubt is None


@pytest.mark.parametrize("at", range(4))
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_not_taken_for_a_way_of_writing(model, tmp_path, fault, at):
    random = np.random.default_rng([at, len(fault)])
    run = run_device(images(), fault, at)
    for trial, last in enumerate([(), CONVS, (), CONVS]):
        folder = tmp_path / str(trial)
        folder.mkdir()
        arrays = dumped(run, random.choice(list(CODINGS)), last)
        assert_plays(model, WRITERS[random.choice(list(WRITERS))](folder, arrays), images(), run[0])


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize(
    ("fault", "at"), [(None, None), ("wrapped", 0), ("wrapped", 1), ("no bias", 2), ("swapped", 3)]
)
def test_one_tensor_in_another_layout_is_read_so_if_its_readers_agree(model, tmp_path, fault, at, form):
    run = run_device(images(), fault, at)
    device = assert_plays(model, WRITERS[form](tmp_path, dumped(run, "int8", [CONVS[1]])), images(), run[0])
    assert "but channels-last order for" in device.notes[2]


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("names", [[CONVS[1], "scores"], [CONVS[1], CONVS[3]]])
def test_a_swapped_output_shows_among_few_dumps(model, tmp_path, names, form):
    codes = {name: x for name, x in run_device(images(), "swapped", 1)[0].items() if name in names}
    assert_plays(model, WRITERS[form](tmp_path, codes), images(), codes)


def test_a_last_dump_that_is_swapped_shows_with_a_doubt(model, tmp_path):
    codes = {name: x for name, x in run_device(images(), "swapped", 3)[0].items() if name in CONVS}
    device = assert_plays(model, write_folders(tmp_path, codes), images(), codes)
    assert "would agree if read otherwise" in device.doubt


def test_an_output_is_given_as_codes_and_as_the_model_returns_it(model, tmp_path):
    codes = run_device(images())[0]["scores"]
    device, runs = play(model, write_npz(tmp_path, {"scores": codes}), images())
    assert [tensor.key for tensor in device.tensors] == [codes_name("scores"), "scores"]
    np.testing.assert_array_equal(runs[1]["scores"], to_reals("scores", codes[1:2]), strict=True)


@pytest.mark.parametrize("lost", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_gives_a_far_code(model, tmp_path, lost):
    codes = run_device(images())[0]
    reals = {name: to_reals(name, codes[name]) for name in NAMES}
    name = CONVS[2]
    nearest = np.argmax(codes[name][1]) if lost > 0 else np.argmin(codes[name][1])
    reals[name][1].flat[nearest] = lost
    _, runs = play(model, write_npz(tmp_path, reals), images())
    steps = np.abs(runs[1][codes_name(name)].astype(int) - codes[name][1])
    assert np.flatnonzero(steps).tolist() == [nearest]
    assert steps.max() >= 64
