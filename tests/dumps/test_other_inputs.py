"""Dumps of other inputs are told from a faulty first layer."""

import numpy as np
import pytest

from qinspect.errors import FileError
from tests.dumps.device import (
    CONVS,
    FAULTS,
    assert_plays,
    channels_last,
    images,
    play,
    run_device,
    to_codes,
    write_folders,
    write_npz,
)

X = images(4)


@pytest.mark.parametrize("with_input", [False, True])
@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (images(4, seed=2), "are of other inputs"),
        (np.concatenate([X[:3], images(1, seed=2)]), "are of other inputs.* sample 3"),
        (X[::-1], "sample 0 of --inputs is sample 3 of the dumps"),
        (X[[0, 1, 3, 2]], "sample 2 of --inputs is sample 3 of the dumps"),
        (X[:, ::-1], "other preprocessing.* other order of colours"),
        (X / 255, "other preprocessing.* divided by 255"),
        (2 * X - 1, r"other preprocessing.* to \[-1, 1\]"),
        (channels_last(X).reshape(X.shape), "other preprocessing.* other layout"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_dumps_of_other_inputs_are_refused(model, tmp_path, given, cause, with_input):
    arrays = run_device(given)[0] | ({"image": given} if with_input else {})
    with pytest.raises(FileError, match=cause):
        play(model, write_folders(tmp_path, arrays), X)


def test_unusual_preprocessing_is_a_doubt_unless_the_input_was_dumped(model, tmp_path):
    given = 0.8 * X + 0.1
    codes = run_device(given)[0]
    assert "other preprocessing" in assert_plays(model, write_npz(tmp_path, codes), X, codes).doubt
    with pytest.raises(FileError, match="'image' is not what --inputs has"):
        play(model, write_npz(tmp_path, codes | {"image": given}), X)


def test_other_inputs_are_a_doubt_if_several_layers_come_before_the_first_dump(model, tmp_path):
    codes = {CONVS[2]: run_device(images(4, seed=2))[0][CONVS[2]]}
    assert "other inputs" in assert_plays(model, write_npz(tmp_path, codes), X, codes).doubt


@pytest.mark.parametrize("fault", FAULTS)
def test_a_dumped_input_leaves_no_doubt_about_the_first_layer(model, tmp_path, fault):
    codes = run_device(X, fault, 0)[0]
    dumps = write_npz(tmp_path, codes | {"image": X})
    assert assert_plays(model, dumps, X, codes | {"image": to_codes("image", X)}).doubt is None


def test_noise_from_the_first_layer_is_not_taken_for_other_inputs(model, tmp_path):
    codes = run_device(X)[0]
    codes[CONVS[0]] = np.random.default_rng(0).permutation(codes[CONVS[0]].ravel()).reshape(codes[CONVS[0]].shape)
    assert_plays(model, write_npz(tmp_path, codes), X, codes)


def test_a_first_layer_that_swaps_its_last_axes_is_not_taken_for_other_inputs(model, tmp_path):
    codes = run_device(X)[0][CONVS[0]]
    swapped = {CONVS[0]: np.ascontiguousarray(codes.swapaxes(-1, -2)).reshape(codes.shape)}
    assert_plays(model, write_npz(tmp_path, swapped), X, swapped)
