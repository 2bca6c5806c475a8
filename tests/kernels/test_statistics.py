import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

from qinspect_kernels.formulas import codes_of, dynamic_grid, outputs_of, reals_of
from qinspect_kernels.grids import AffineGrid, RangeGrid
from qinspect_kernels.number_types import NUMBER_TYPES
from qinspect_kernels.statistics import CodeMeter, Distance, Meter, PairMeter, base, compare
from qinspect_kernels.statistics import sums as tally


def affine(scale, zero_point=0, dtype="int8", **options):
    scale = np.asarray(scale, np.float32)
    return AffineGrid(scale, np.broadcast_to(zero_point, scale.shape), NUMBER_TYPES[dtype], **options)


def ranged(*bounds, levels=256):
    return RangeGrid(*map(np.asarray, np.float32(np.broadcast_arrays(*bounds))), levels)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def db(x, y, axis=None):
    x, y = x.astype(np.float64), y.astype(np.float64)
    return 10 * np.log10((x**2).sum(axis) / ((y - x) ** 2).sum(axis))


def measured(x, grid, reference=None, **options):
    meter = Meter(grid, **options)
    meter.update(x, reference)
    return meter.summary()


def assert_holds(histogram, values, slack):
    """At every edge, the histogram has as many values below it as there are, give or take `slack` of position."""
    edges, values = histogram.edges, np.sort(values.astype(np.float64), axis=None)
    assert np.isfinite(edges).all() and (np.diff(edges) >= 0).all() and histogram.counts.size <= 620
    below = np.concatenate([[0], np.cumsum(histogram.counts)])
    assert below[-1] == values.size and histogram.counts.min() >= 0
    slack = slack + 1e-5 * np.abs(edges)
    assert (np.searchsorted(values, edges - slack, "left") <= below).all()
    assert (below <= np.searchsorted(values, edges + slack, "right")).all()


GRIDS = {
    "int8": affine(0.02),
    "uint8": affine(0.013, 100, "uint8"),
    "int4": affine(0.3, 0, "int4"),
    "int2": affine(0.9, 0, "int2"),
    "int16": affine(1e-4, 0, "int16"),
    "negative": affine(-0.02, 5),
    "floor": affine(0.02, rounding="floor"),
    "toward_zero": affine(0.3, 0, "int4", rounding="toward_zero"),
    "float8": affine(0.006, 0, "float8_e4m3fn"),
    "float4": affine(0.4, 0, "float4_e2m1fn"),
    "nf4": affine(2, 0, "nf4"),
    "range": ranged(-2, 2.5, -2, 2.5, levels=255),
    "range without zero": ranged(0.5, 2, 0.5, 2, levels=1000),
}


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("name", GRIDS)
def test_figures_and_histograms_equal_numpy(name, relu):
    grid, x = GRIDS[name], normal(7, 1429)
    x[0, :3] = 40, -900, 1e5
    x = np.maximum(x, 0) if relu else x
    reference, y = x + normal(7, 1429, seed=1) / 10, outputs_of(x, grid).astype(np.float64)
    summary, error = measured(x, grid, reference), y - x
    assert (summary.count, summary.minimum, summary.maximum, summary.unit) == (x.size, x.min(), x.max(), "real")
    assert summary.rms == approx(np.sqrt(np.mean(x.astype(np.float64) ** 2)))
    assert (summary.sqnr_db, summary.accumulated_sqnr_db) == approx((db(x, y), db(reference, y)), abs=1e-5)
    assert summary.cosine == approx(np.vdot(y, reference) / np.linalg.norm(y) / np.linalg.norm(reference), rel=1e-5)
    assert (summary.mean_error, summary.max_error) == approx((error.mean(), np.abs(error).max()))
    assert summary.zeroed == approx(np.mean(y[x != 0] == 0))
    assert summary.levels_used == np.unique(codes_of(x, grid)).size
    assert_holds(summary.input, x, 1e-3)
    assert_holds(summary.output, y, 2e-3)
    assert summary.error.counts.sum() == x.size
    if name not in ("float8", "float4", "nf4"):
        low, high = summary.range
        step = (high - low) / ((grid.levels if isinstance(grid, RangeGrid) else grid.dtype.levels) - 1)
        clipped = (x < low - step / 2) | (x > high + step / 2)
        assert summary.clipped == approx(clipped.mean())
        assert summary.clipping_share == approx((error[clipped] ** 2).sum() / (error**2).sum())
        assert summary.rmse_steps == approx(np.sqrt(np.mean(error**2)) / step, rel=1e-4)
        assert_holds(summary.error, error / step, 0.04 if name == "toward_zero" else 0.01)


def test_exact_zeros_get_a_bin_of_their_own():
    x = np.maximum(normal(5000), 0)
    summary = measured(x, affine(0.02, -128))
    for histogram in (summary.input, summary.error):
        at_zero = (histogram.edges[:-1] == 0) & (histogram.edges[1:] == 0)
        assert histogram.counts[at_zero].sum() == np.sum(x == 0)


@pytest.mark.parametrize("shape", [(3, 5, 7, 7), (2, 384, 1, 1), (1, 3, 40, 41), (9, 2, 2, 200)])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("per_channel", [False, True])
def test_channel_figures(shape, axis, per_channel):
    x, others = normal(*shape), tuple(i for i in range(4) if i != axis % 4)
    scale = np.expand_dims(np.linspace(0.01, 0.02, shape[axis]), others) if per_channel else np.array(0.01)
    summary = measured(x, affine(scale), channel_axis=axis)
    assert_array_equal(summary.channel_minimum, x.min(others))
    assert_array_equal(summary.channel_maximum, x.max(others))
    assert_allclose(summary.channel_sqnr_db, db(x, outputs_of(x, affine(scale)), others))
    assert_allclose(summary.channel_clipped, (np.abs(x / scale + 0.5) > 128).mean(others))
    assert summary.unit == ("code" if scale.size > 1 else "real")
    assert_holds(summary.input, x / scale if scale.size > 1 else x, 1e-3)
    for value, channel in zip(summary.sketch.values[::50], summary.sketch.channels[::50], strict=True):
        assert value in x.take(channel, axis)


def test_batches_threads_merge_and_pickle_agree():
    x, grid = normal(1100, 1000), affine(0.02)
    whole, threaded, first, second = (Meter(grid, channel_axis=1) for _ in range(4))
    whole.update(x, x)
    threaded.update(x, x, threads=2)
    first.update(x[:7], x[:7])
    first.update(x[7:500].astype(np.float64), x[7:500])
    second.update(x[500:], x[500:])
    assert len(pickle.dumps(first)) < 170_000
    first.merge(pickle.loads(pickle.dumps(second)))
    expected = whole.summary()
    for summary in (threaded.summary(), first.summary()):
        for name, value in vars(expected).items():
            if isinstance(value, int | float | np.ndarray):
                assert_allclose(getattr(summary, name), value, err_msg=name)
        assert_array_equal(summary.input.counts, expected.input.counts)
        assert summary.sketch.weights.sum() == approx(x.size)


def test_channel_figures_go_when_their_number_changes():
    meter = Meter(affine(0.1), channel_axis=-1)
    for width in (5, 6, 5):
        meter.update(normal(2, width))
    assert (meter.summary().count, meter.summary().channel_minimum) == (32, None)


def test_non_finite_inputs_are_counted_and_left_out():
    x = normal(50, 3)
    x[:, 2], x[0, 0], x[1, 0] = np.nan, np.inf, -np.inf
    finite = x[np.isfinite(x)]
    summary = measured(x, affine(0.1), x, channel_axis=1)
    assert (summary.nan, summary.inf, summary.non_finite_out, summary.clipped) == (50, 2, 0, 0)
    assert summary.sqnr_db == approx(db(finite, outputs_of(finite, affine(0.1))))
    assert np.isnan([summary.channel_minimum[2], summary.accumulated_sqnr_db, summary.cosine]).all()
    assert_holds(summary.input, finite, 1e-3)


@pytest.mark.parametrize("x", [np.zeros(0), np.full(5, np.nan)])
def test_nothing_finite(x):
    for summary in (measured(x, affine(0.1), channel_axis=0), compare(x, x)):
        assert summary.input is None and np.isnan(summary.sqnr_db) and summary.sketch.values.size == 0


@pytest.mark.parametrize("size", [1e-40, 1e-25, 1e25, 5e37])
def test_sums_hold_at_any_magnitude(size):
    x, grid = normal(3000) * np.float32(size), affine(size / 30)
    y = outputs_of(x, grid)
    assert measured(x, grid).sqnr_db == approx(db(x, y)) == compare(x, y).sqnr_db


@pytest.mark.parametrize(("scale", "zero_point"), [(1.3344405e36, 127), (0.01, 0)])
def test_attention_mask(scale, zero_point):
    x, grid = normal(40, 128), affine(scale, zero_point)
    x[:, 96:] = -3.4e38
    summary, y = measured(x, grid), outputs_of(x, grid)
    assert (summary.sqnr_db, summary.zeroed) == approx((db(x, y), np.mean(y == 0)))
    assert summary.input.edges[0] == x.min() and summary.input.counts.sum() == x.size


@pytest.mark.parametrize(
    "grid",
    [affine(np.nan), affine(0), affine(np.inf), ranged(1, -1, 1, -1), ranged(1, 1, 1, 1), ranged(np.nan, 1, -1, 1)],
)
def test_invalid_grids_still_show_the_input(grid):
    x = normal(4000)
    summary, y = measured(x, grid), outputs_of(x, grid)
    assert (summary.non_finite_out, summary.range) == (np.sum(~np.isfinite(y)), None)
    assert summary.sqnr_db == approx(db(x, y), nan_ok=True)
    assert summary.input.counts.sum() == x.size
    assert summary.input.rebin(-1, 1, 1)[0] == approx(np.sum(np.abs(x) < 1), rel=0.05)


def test_invalid_channels():
    x = normal(500, 3)
    some, every = (measured(x, affine(scale), channel_axis=1) for scale in ([0.1, np.nan, 0.1], [0, np.nan, np.inf]))
    assert (some.non_finite_out, some.unit, some.input.counts.sum()) == (500, "code", 1000)
    assert np.isnan(some.channel_sqnr_db).tolist() == [False, True, False]
    assert (every.unit, every.input.counts.sum()) == ("real", x.size)


def test_arrays_as_files_give_them():
    x, meter = normal(300), pickle.loads(pickle.dumps(Meter(affine(0.1), channel_axis=0)))
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1)
    for values in (unaligned, x.astype(">f4"), np.repeat(x, 2)[::2]):
        meter.update(values, values)
    assert meter.summary().sqnr_db == approx(db(x, outputs_of(x, affine(0.1))))


@pytest.mark.parametrize("seed", range(40))
def test_any_bits_as_values_and_parameters(seed):
    random = np.random.default_rng(seed)

    def bits(*shape):
        values = random.integers(2**32, size=shape, dtype=np.uint32).view(np.float32)
        return np.where(random.random(shape) < 0.2, random.choice([0, np.inf, np.nan], shape), values).astype(
            np.float32
        )

    x, entries = bits(41, 23), [(), (23,), (41, 1)][seed % 3]
    if seed % 2:
        grid = RangeGrid(*(bits(*entries) for _ in range(4)), int(random.choice([0, 1, 2, 256, 300, 2**16, 2**32])))
    else:
        grid = affine(bits(*entries), bits(*entries), random.choice(["int1", "int8", "int16", "int32", "float8_e5m2"]))
    codes = CodeMeter(grid, channel_axis=0)
    codes.update(x)
    for summary in (measured(x, grid, x, channel_axis=1), codes.summary(), compare(x, bits(41, 23), grid=grid)):
        assert summary.count == x.size
        for histogram in filter(None, (summary.input, summary.output, summary.error)):
            assert np.isfinite(histogram.edges).all() and (np.diff(histogram.edges) >= 0).all()
            assert histogram.edges.size == histogram.counts.size + 1 and 0 < histogram.counts.sum() <= x.size


def test_clamp_is_rectifying_not_clipping():
    x, grid = 3 * normal(3000), affine(6 / 255, 0, "uint8")
    summary = measured(x, grid, clamp=(0, 6))
    assert (summary.rectified, summary.clipped) == (np.mean((x < 0) | (x > 6)), 0)
    assert summary.sqnr_db == approx(db(x.clip(0, 6), outputs_of(x, grid))) and summary.zeroed < 0.01


def test_error_of_a_rescaling_range_and_of_binarization():
    x, grid = np.linspace(0, 254, 3001, dtype=np.float32), ranged(0, 254, -1, 1, levels=255)
    assert measured(x, grid).sqnr_db == approx(db(x / 127 - 1, outputs_of(x, grid)), abs=1e-3)
    x = normal(3000)
    summary = measured(x, ranged(0, 0, -1, 1, levels=2))
    assert (summary.sqnr_db, summary.levels_used, summary.clipped) == approx((db(x, np.sign(x)), 2, 0))


def test_a_grid_for_each_batch():
    batches, uint8 = [normal(999), 9 * normal(999, seed=1)], NUMBER_TYPES["uint8"]
    meter = Meter(affine(1, 0, "uint8"))
    for x in batches:
        meter.update(x, grid=dynamic_grid(x, uint8))
    y = np.array([outputs_of(x, dynamic_grid(x, uint8)) for x in batches])
    assert (meter.summary().sqnr_db, meter.summary().unit) == (approx(db(np.array(batches), y)), "code")


@pytest.mark.parametrize("name", ["int8", "int16", "float8", "nf4", "range"])
def test_codes_alone(name):
    grid, x = GRIDS[name], normal(30, 70)
    codes, meter = codes_of(x, grid), CodeMeter(grid, channel_axis=1)
    meter.update(codes, x)
    summary, y = meter.summary(), reals_of(codes, grid)
    assert (summary.levels_used, summary.minimum, summary.error) == (np.unique(codes).size, y.min(), None)
    assert summary.accumulated_sqnr_db == approx(db(x, y))
    assert_array_equal(summary.channel_maximum, y.max(0))
    assert_holds(summary.output, y, 1e-3)


def test_stored_weights_that_were_not_rounded_to_nearest():
    x = normal(64, 301)
    x[3, 4] = 30
    scale = np.linspace(0.02, 0.03, 64, dtype=np.float32)[:, None]
    codes = np.floor(x / scale).clip(-128, 127)
    y = codes * scale
    summary = compare(x, y, channel_axis=0, grid=affine(scale))
    assert (summary.sqnr_db, summary.levels_used) == (approx(db(x, y)), np.unique(codes).size)
    assert summary.clipped == approx(np.mean(np.abs(x / scale + 0.5) > 128))
    assert summary.rmse_steps == approx(np.sqrt(np.mean(((y - x) / scale) ** 2)), rel=1e-4)
    assert_allclose(summary.channel_sqnr_db, db(x, y, 1))
    streamed = PairMeter(2, 0.01)
    for rows in np.split(np.arange(64), 4):
        streamed.update(x[rows], y[rows])
    assert (streamed.summary().sqnr_db, streamed.summary().clipped) == (approx(db(x, y)), None)
    for result in (summary, streamed.summary()):
        for histogram, values in ((result.input, x), (result.output, y), (result.error, y - x)):
            assert_holds(histogram, values, 1e-5)


def test_a_stored_nan_shows():
    summary = compare(np.float32([1, 2, 3]), np.float32([1, np.nan, 3]))
    assert summary.non_finite_out == 1 and np.isnan([summary.sqnr_db, summary.max_error]).all()


def test_distance():
    x, y = normal(1001), normal(1001, seed=1)
    distance, rest = Distance(), Distance()
    distance.update(y[:10], x[:10])
    rest.update(y[10:], x[10:])
    distance.merge(rest)
    cosine = x @ y / np.linalg.norm(x) / np.linalg.norm(y)
    assert (distance.sqnr_db, distance.cosine, distance.max_error) == approx((db(x, y), cosine, abs(y - x).max()), 1e-4)
    distance.update(np.float32([np.nan]), np.float32([1]))
    assert np.isnan([distance.sqnr_db, distance.cosine, distance.max_error]).all()
    with pytest.raises(ValueError, match="shape"):
        distance.update(np.zeros((2, 3)), np.zeros((3, 2)))


def sketched_data(kind, size):
    random = np.random.default_rng(5)
    x = (random.standard_t(3, size) if kind == "heavy" else random.normal(size=size)).astype(np.float32)
    if kind == "outliers":
        x[random.integers(size, size=9)] = random.uniform(200, 3000, 9)
    if kind == "mask":
        x.reshape(-1, 100)[:, 70:] = -3.4e38
    return np.maximum(x, 0) if kind == "relu" else x + 10 * (kind == "offset")


@pytest.mark.parametrize("kind", ["normal", "relu", "heavy", "outliers", "mask", "offset"])
@pytest.mark.parametrize("meters", [1, 4])
def test_sketch_predicts_other_grids(kind, meters):
    x = sketched_data(kind, 640_000)
    parts = [Meter(affine(np.abs(x).max() / 127), seed=seed) for seed in range(meters)]
    for index, batch in enumerate(np.split(x, 16)):
        parts[index % meters].update(batch)
    for part in parts[1:]:
        parts[0].merge(part)
    sketch = parts[0].summary().sketch
    assert sketch.values.size < 4000 and (sketch.values[0], sketch.values[-1]) == (x.min(), x.max())
    values = sketch.values.astype(np.float64)
    for limit in np.percentile(np.abs(x), [60, 99, 99.9, 99.99, 100]):
        for dtype in ("int4", "int8", "int16"):
            grid = affine(limit / NUMBER_TYPES[dtype].qmax, 0, dtype)
            noise = sketch.weights @ (outputs_of(values, grid) - values) ** 2
            assert 10 * np.log10(sketch.weights @ values**2 / noise) == approx(db(x, outputs_of(x, grid)), abs=0.3)


@pytest.mark.parametrize(("channels", "run"), [(3, 4), (130, 9), (5, 1)])
def test_short_runs_that_repeat_often(channels, run):
    x = normal(70_000 // (channels * run), channels, run)
    grid = affine(np.linspace(0.01, 0.03, channels)[:, None])
    meter, y = Meter(grid, channel_axis=1), outputs_of(x, grid)
    meter.update(x[:2])
    meter.update(x[2:])
    summary, steps = meter.summary(), x / grid.scale
    assert_allclose(summary.channel_sqnr_db, db(x, y, (0, 2)))
    assert_array_equal([summary.channel_minimum, summary.channel_maximum], [x.min((0, 2)), x.max((0, 2))])
    assert_allclose(summary.channel_clipped, ((steps > 127.5) | (steps < -128.5)).mean((0, 2)))
    sketch = summary.sketch
    assert all(
        value in x[:, channel] for value, channel in zip(sketch.values[::99], sketch.channels[::99], strict=True)
    )


@pytest.mark.parametrize("grid", [affine(0.02, 3), affine(np.linspace(0.01, 0.03, 37)), ranged(-2, 2, -1, 3)])
def test_the_distance_of_codes_is_that_of_their_real_values(grid):
    x = normal(41, 37)
    codes, distance = codes_of(x, grid).astype(np.int16), Distance()
    distance.update(codes, x, grid=grid)
    assert distance.sqnr_db == approx(db(x, reals_of(codes, grid)), rel=1e-12)


def test_counts_are_carried_before_they_overflow(monkeypatch):
    x, grid = normal(5000), affine(0.02)
    expected = measured(x, grid)
    for module in (base, tally):
        monkeypatch.setattr(module, "MOST_AT_ONCE", 700)
    meter = Meter(grid)
    for batch in np.split(x, [300, 600, 900]):
        meter.update(batch)
        assert meter._tally.totals["histogram"].sum() <= 700
    assert meter.summary().count == x.size
    assert_array_equal(meter.summary().input.counts, expected.input.counts)


@pytest.mark.parametrize("seed", range(6))
def test_ordinary_chunks_between_ones_that_float32_cannot_sum(seed):
    random = np.random.default_rng(seed)
    x = np.maximum(normal(40, 384, seed=seed), -0.5 * (seed % 2))
    x[random.integers(40, size=9)] *= random.choice([0, 1e-30, 5, 1e25], (9, 1))
    x.flat[random.integers(x.size, size=3)] = np.nan, np.inf, -np.inf
    grid, finite = affine(np.linspace(0.02, 0.03, 384) if seed < 3 else 0.03), np.isfinite(x)
    summary = measured(x, grid, channel_axis=seed % 2)
    y, kept = np.where(finite, outputs_of(x, grid), 0), np.where(finite, x, 0)
    clipped = np.abs(kept / grid.scale + 0.5) > 128
    assert (summary.nan, summary.inf, summary.minimum, summary.maximum) == (1, 2, kept.min(), kept.max())
    assert summary.output.counts.sum() == summary.input.counts.sum() == finite.sum()
    assert (summary.clipped, summary.zeroed) == (clipped.sum() / finite.sum(), np.mean(y[kept != 0] == 0))
    assert summary.sqnr_db == approx(db(kept, y), abs=1e-5)
    assert_allclose(summary.channel_clipped, clipped.mean(1 - seed % 2))


@pytest.mark.parametrize("size", [1e-40, 1e-22, 1, 1e18, 1e25])
def test_whole_chunks_sum_at_any_magnitude(size):
    x, grid = normal(2048) * np.float32(size), affine(size / 30)
    summary = measured(x, grid)
    assert summary.sqnr_db == approx(db(x, outputs_of(x, grid)), abs=1e-5)
    assert summary.rms / size == approx(np.sqrt(np.mean(x.astype(np.float64) ** 2)) / size)


def test_the_fullest_slot_can_change_hands():
    codes = np.repeat([3, -7, 3, 100], [3000, 9000, 30_000, 800])
    output = measured(codes.astype(np.float32), affine(1)).output
    assert output.counts[::2].tolist() == [9000, 33_000, 800]
