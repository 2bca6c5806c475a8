import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from qinspect_kernels import convolution, inner_product, pack_weights
from qinspect_kernels.integer.accumulate import Staged
from qinspect_kernels.integer.configs import CONFIGS
from qinspect_kernels.integer.cpu import multiplies_bytes
from qinspect_kernels.integer.pairs import rows_at_risk
from qinspect_kernels.integer.selftest import operands, selftest
from qinspect_kernels.integer.transpose import to_channels_last
from qinspect_kernels.integer.weight_pairs import are_safe

SHAPES = [(1, 1, 1), (1, 64, 64), (2, 3, 17), (5, 130, 65), (7, 13, 83), (13, 32, 128), (580, 5, 70)]


@pytest.fixture(params=["native", "portable"], autouse=True)
def path(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setenv("QINSPECT_PORTABLE", "1")
    elif not multiplies_bytes():
        pytest.skip("not on this platform: the native path needs a CPU with AVX2")
    return request.param


def plain_product(src, weights):
    return src.astype(np.int64) @ weights.astype(np.int64).T


def plain_convolution(x, w, strides, dilations, padding, groups):
    x = np.pad(x.astype(np.int64), [(0, 0), (0, 0), *padding])
    sizes = [
        (n - (k - 1) * d - 1) // s + 1 for n, k, d, s in zip(x.shape[2:], w.shape[2:], dilations, strides, strict=True)
    ]
    out = np.zeros((len(x), len(w), *sizes), np.int64)
    for output, channel, *tap in np.ndindex(w.shape):
        window = [
            slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in zip(tap, dilations, sizes, strides, strict=True)
        ]
        source = output // (len(w) // groups) * w.shape[1] + channel
        out[:, output] += x[:, source, *window] * int(w[output, channel, *tap])
    return out


def test_selftest_is_exact_on_all_ten_configurations(path):
    result = selftest()
    assert result.passed and len(result.results) == 10
    assert path == "native" or result.path.startswith("portable")


def test_fill_pattern_is_benchdnns():
    assert operands("u8s8s32s32", 1, 8, 1)[1][0].tolist() == [0, 0, 5, 0, 0, -4, 0, 0]


@pytest.mark.parametrize("config", CONFIGS)
def test_inner_product_with_every_option(config, draw, random):
    types = CONFIGS[config]
    for (rows, inputs, outputs), rounding in zip(SHAPES, itertools.cycle(["half_even", "floor"])):
        src, weights = draw(types.src, rows, inputs), draw(types.weights, outputs, inputs)
        zx, zw = (0, 0) if config == "f32" else (draw(types.src), draw(types.weights, outputs) * (rows % 2))
        zy = 0 if types.dst == np.float32 else 7
        bias, scales = (
            np.float32(random.integers(-99, 99, outputs) + 0.5),
            np.float32(random.uniform(1e-4, 0.02, outputs)),
        )
        sums = plain_product(src.astype(int) - zx, weights.astype(int) - np.reshape(zw, (-1, 1))).astype(np.int32)
        expected = (sums.astype(np.float32) + bias) * scales
        if types.dst != np.float32:
            whole = (np.rint if rounding == "half_even" else np.floor)(expected).astype(np.int64) + zy
            expected = whole.clip(np.iinfo(types.dst).min, np.iinfo(types.dst).max).astype(types.dst)
        options = {"src_zero_point": zx, "weights_zero_point": zw, "dst_zero_point": zy, "rounding": rounding}
        result = inner_product(src, weights, bias, config=config.upper(), scales=scales, **options)
        assert_array_equal(result, expected, strict=True)


def test_accumulators_beyond_float32_stay_exact():
    src, weights = np.full((1, 3001), 255, np.uint8), np.full((1, 3001), 127, np.int8)
    assert inner_product(src, weights, np.float32([2])).item() == 3001 * 255 * 127 + 2


def test_bias_comes_before_the_scale():
    assert inner_product([[5]], [[2]], [4], scales=0.5).item() == 7


def test_int32_output_saturates():
    assert inner_product([[255]], [[127], [-127]], scales=1e9).tolist() == [[2**31 - 1, -(2**31)]]


def test_packed_strided_and_read_only_operands_give_the_same(draw):
    src, weights = draw(np.uint8, 40, 18).T[::2], draw(np.int8, 40, 33).T
    src.flags.writeable = weights.flags.writeable = False
    for given in (weights, pack_weights(weights)):
        assert_array_equal(inner_product(src, given), plain_product(src, weights))


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(0, 4, 3), (2, 0, 3), (2, 4, 0)])
def test_empty_operands(rows, inputs, outputs):
    result = inner_product(np.ones((rows, inputs), np.uint8), np.ones((outputs, inputs), np.int8), 5, scales=2)
    assert_array_equal(result, np.full((rows, outputs), 10))


def test_pair_saturation_worked_values():
    assert inner_product([[255, 255]], [[127, 127]], saturate_pairs=True).item() == 32767
    assert inner_product([[127, 127]], [[127, 127]], config="s8s8s32s32", saturate_pairs=True).item() == 255


def test_pair_saturation_and_the_weights_that_allow_it(draw):
    src, weights = draw(np.uint8, 9, 22), draw(np.int8, 70, 22)
    src[0], weights[::2] = 255, weights[::2] // 2
    pairs = (src[:, None].astype(int) * weights).reshape(9, 70, 11, 2).sum(-1)
    assert_array_equal(inner_product(src, weights, saturate_pairs=True), pairs.clip(-32768, 32767).sum(-1))
    assert_array_equal([not are_safe(row[None]) for row in weights], (pairs != pairs.clip(-32768, 32767)).any((0, 2)))


@pytest.mark.parametrize(("groups", "inputs"), [(1, 2), (1, 40), (3, 5), (2, 17)])
def test_the_rows_at_risk_hold_all_that_saturate(groups, inputs, draw, random):
    x = draw(np.uint8, 2, 20, 20, groups * inputs) // 2
    x[random.random(x.shape) < 0.005 / (groups * inputs)] = 255
    packed = pack_weights(np.full((groups, inputs, 2, 3), -128), groups=groups)
    x[0, 5, 5, -3:], x[1, 9, 9, :2] = 129, 128
    staged = Staged(x, packed, 0, (1, 2), (2, 1), "same_upper")
    exact, paired = (staged.accumulate(None, saturates).reshape(-1, groups) for saturates in (False, True))
    rows = rows_at_risk(staged)
    assert set() < set(np.flatnonzero((exact != paired).any(1))) <= set(rows) and len(rows) < len(exact) / 2
    assert_array_equal(staged.accumulate(None, True, rows), paired[rows])


@pytest.mark.parametrize("shape", [(2, 16, 128), (3, 37, 13, 11), (1, 15, 200), (0, 16, 128)])
def test_channels_move_last(shape, draw):
    x = draw(np.int8, *shape)
    assert_array_equal(to_channels_last(x), np.moveaxis(x, 1, -1), strict=True)


@pytest.mark.parametrize("config", ["u8s8s32s32", "s8s8s32s32", "s16s16s32s32", "f32"])
def test_convolution_on_random_geometry(config, draw, random):
    types = CONFIGS[config]
    for groups, inputs, per_group in [
        (1, 3, 5),
        (1, 8, 66),
        (3, 2, 17),
        (5, 1, 1),
        (70, 1, 1),
        (3, 1, 2),
        (1, 1, 4),
    ] * 2:
        rank = int(random.integers(1, 4))
        kernel, strides, dilations = random.integers(1, (3, 4, 3), (rank, 3)).T
        padding = random.integers(0, 3, (rank, 2)).tolist()
        x = draw(types.src, 2, groups * inputs, *random.integers(3, 7, rank))
        w, zero_point = draw(types.weights, groups * per_group, inputs, *kernel), 0 if config == "f32" else 9
        expected = plain_convolution(x.astype(int) - zero_point, w, strides, dilations, padding, groups).astype(
            types.dst
        )
        options = {"strides": strides, "dilations": dilations, "padding": padding, "groups": groups}
        options |= {"config": config, "src_zero_point": zero_point}
        assert_array_equal(convolution(x, w, **options), expected, strict=True)
        last = convolution(np.moveaxis(x, 1, -1), w, channels_last=True, **options)
        assert_array_equal(last, np.moveaxis(expected, 1, -1))


@pytest.mark.parametrize(("padding", "expected"), [("same_upper", [3, 5, 3]), ("same_lower", [1, 3, 5])])
def test_same_padding_puts_the_odd_zero_at_either_end(padding, expected):
    assert convolution([[[1, 2, 3]]], [[[1, 1]]], padding=padding).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: inner_product([[1]], [[1]], config="u4"), "unknown config 'u4'"),
        (lambda: inner_product([[1, 2]], [[1, 2, 3]]), "2 inputs, where the weights take 3"),
        (lambda: inner_product([[-1]], [[1]]), "src must fit uint8"),
        (lambda: inner_product([[1]], [[0.5]]), "weights must fit int8"),
        (lambda: inner_product([[1]], [[1]], [1, 2]), "there are 1 outputs"),
        (lambda: inner_product([[1]], [[1]], src_zero_point=300), "must fit uint8"),
        (lambda: inner_product([[1]], pack_weights([[1]]), config="s8s8s32s32"), "packed for uint8"),
        (lambda: inner_product([[1]], pack_weights([[1]]), weights_zero_point=1), "from pack_weights"),
        (lambda: convolution([[[1]]], [[[1, 1]]]), "more than the padded input"),
        (lambda: convolution([[[1]]], [[[1]]], strides=0), "does not fit"),
        (lambda: convolution([[[1]]], [[[1]]], padding=-1), "0 or more"),
        (lambda: convolution([[[1]]], [[[1]]], padding="valid"), "padding"),
        (lambda: convolution([[[1], [1]]], [[[1]]] * 3, groups=2), "2 group"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("path", ["as the CPU chooses"])
def test_a_cpu_with_no_vector_extensions(path, tmp_path):
    script = (
        "import numpy as np; from qinspect_kernels import inner_product; from qinspect_kernels.integer import cpu;"
        "x = np.arange(7 * 9, dtype='u1').reshape(7, 9); w = (np.arange(19 * 9) * 7).astype('i1').reshape(19, 9);"
        "print(cpu.path_name(), (inner_product(x, w) == x.astype(int) @ w.T).all())"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == "portable (256-bit vectors) True"


@pytest.mark.parametrize("last_pair", [(64, 64), (-64, -64), (127, -128), (127, 1), (127, 2), (-128, -1)])
def test_weights_at_the_limit_of_saturating_stay_exact(last_pair, draw):
    src, weights = draw(np.uint8, 9, 130), draw(np.int8, 131, 130) // 2
    src[:, -2:], weights[-1, -2:] = 255, last_pair
    assert are_safe(weights) == (abs(sum(last_pair)) <= 128)
    assert_array_equal(inner_product(src, weights), plain_product(src, weights))
