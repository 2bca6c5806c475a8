"""The vector layer against NumPy. `test_lanes` runs this as a program, once for each width."""

import sys
from itertools import product

import numpy as np
from numba import types
from numpy.testing import assert_array_equal

from qinspect_kernels import cpu

cpu.VECTOR_BYTES = 4 * int(sys.argv[1])  # LLVM compiles any width for any CPU

from qinspect_kernels import lanes, memory, reductions  # noqa: E402
from qinspect_kernels.compiling import array_of, input_of, kernel  # noqa: E402
from qinspect_kernels.formulas import binade, select  # noqa: E402
from qinspect_kernels.lanes import LANES  # noqa: E402
from qinspect_kernels.layout import SPREAD, Broadcast, next_chunk, parameters_at  # noqa: E402
from qinspect_kernels.memory import load, load_floats, store, store_floats  # noqa: E402

RECORD = np.dtype([("value", "f4"), ("row", "f4", 16)])
SPECIAL = np.float32([0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-40, 3e38, -3e38, np.inf, -np.inf, np.nan, 1, -1, 7.25])
random = np.random.default_rng(0)


@kernel(lambda: (input_of("f4"), input_of("f4"), array_of("f4", 2)))
def on_floats(first, second, out):
    for at in range(0, first.size, LANES):
        a, b = load(first, at), load(second, at)
        results = (
            *(a + b, a - b, a * b, a / b, 2 - a, abs(a), min(a, b), max(a, b), np.rint(a), np.floor(a), np.trunc(a)),
            *(select(a < b, a, 3), select(a <= b, 1, 0), select((a > b) | (a == 1), 1, 0), select(a != b, 1, b)),
            *(select((a >= b) & (b > 0), 1, 0), lanes.multiply_add(a, 0.25, b), binade(a)),
            *(lanes.from_bits(lanes.bits_of(a) & 0x7FFF0000), (lanes.wide(a) * lanes.wide(b) / 3).astype(np.float32)),
        )
        for row in range(len(results)):
            store(out[row], at, results[row])


@np.errstate(all="ignore")
def check_floats():
    a, b = np.float32(list(product(SPECIAL, SPECIAL))).T.copy()
    expected = [
        *(a + b, a - b, a * b, a / b, 2 - a, abs(a), np.where(b < a, b, a), np.where(b > a, b, a)),
        *(np.rint(a), np.floor(a), np.trunc(a), np.where(a < b, a, 3), a <= b, (a > b) | (a == 1)),
        *(np.where(a != b, 1, b), (a >= b) & (b > 0), a * np.float64(0.25) + b, binade(a)),
        *((a.view("i4") & 0x7FFF0000).view("f4"), a.astype("f8") * b / 3),
    ]
    out = np.empty((len(expected), a.size), np.float32)
    on_floats()(a, b, out)
    assert_array_equal(out, np.array(expected, np.float32))


@kernel(lambda: (input_of("i4"), input_of("i4"), input_of("f4"), array_of("i8", 2)))
def on_integers(first, second, floats, out):
    for at in range(0, first.size, LANES):
        a, b, x = load(first, at), load(second, at), load(floats, at)
        results = (
            *(a + b, a - b, a * b, a & b, a | b, a << 3, a >> (b & 31), min(a, b), max(a, b), select(a < b, a, 5)),
            *(lanes.to_int(x), lanes.bits_of(a.astype(np.float32)), memory.lane_numbers()),
        )
        for row in range(len(results)):
            store(out[row], at, results[row].astype(np.int64))
        store(out[-1], at, lanes.float64_bits(lanes.wide(x)))


def check_integers():
    a, b = random.integers(-(2**31), 2**31, (2, 64), np.int32)
    x = np.float32(random.normal(0, 100, 64))
    expected = [
        *(a + b, a - b, a * b, a & b, a | b, a << 3, a >> (b & 31), np.minimum(a, b), np.maximum(a, b)),
        *(np.where(a < b, a, 5), x.astype("i4"), a.astype("f4").view("i4"), np.arange(64) % LANES),
        x.astype("f8").view("i8"),
    ]
    out = np.empty((len(expected), a.size), np.int64)
    on_integers()(a, b, x, out)
    assert_array_equal(out, expected)


@kernel(lambda: (input_of("f4"), array_of(RECORD)))
def folded(values, records):
    x, own = load(values, 0), memory.copied(records[0])
    records[0].value = 0
    bits = reductions.mask_bits(x > own.value)
    sums = reductions.total(x), reductions.total(lanes.to_int(x)), reductions.total(memory.repeated(own.row[15]))
    return sums, reductions.lowest(x), reductions.highest(x), bits, reductions.count_of(x > 0), reductions.ones_in(bits)


def check_reductions():
    for x in np.float32(random.integers(-99, 99, (20, LANES))):
        found = folded()(x, np.array([(7, np.arange(16))], RECORD))
        bits = (x > 7) @ 2 ** np.arange(LANES)
        assert found == ((x.sum(), x.sum(), 15 * LANES), x.min(), x.max(), bits, (x > 0).sum(), (x > 7).sum())


@kernel(lambda dtype: (input_of(dtype), types.intp, array_of("f4"), array_of(dtype)))
def moved(values, stop, floats, out):
    memory.prefetch(values, 1 << 40)
    x = load_floats(values, 1, stop)
    store(floats, 0, x)
    store_floats(out, 1, stop, x)


def check_partial_sets():
    for dtype, count in product(map(np.dtype, ("i1", "u1", "i2", "u2", "i4", "f4")), range(1, LANES + 3)):
        values = random.integers(-(2**23), 2**23, count + 1).astype(dtype)
        floats, out = np.empty(LANES, np.float32), np.full(LANES + 3, 9, dtype)
        moved(dtype)(values, count + 1, floats, out)
        kept = values[1:][:LANES].tolist()
        assert_array_equal(floats, kept + [np.nan] * (LANES - len(kept)))
        assert_array_equal(out, [9, *kept] + [9] * (LANES + 2 - len(kept)))


@kernel(lambda: (input_of("f4", 2), array_of("i8"), types.intp, array_of("f4", 2)))
def spread_out(parameters, layout, first, out):
    spread = memory.on_stack(SPREAD)
    while first < out.shape[1]:
        count, cursor = next_chunk(spread, parameters, layout, first, out.shape[1])
        for at in range(0, count, LANES):
            p = parameters_at(cursor, at)
            for which in range(len(out)):
                store_floats(out[which], first + at, first + count, p[which])
        first += count


def check_layouts():
    sizes = [1, 3, 8, 16, 24, 32, 48, 100, 128, 144, 384, 520, 1040]
    for _ in range(400):
        shape = tuple(random.permutation([random.integers(1, 4), random.choice(sizes[:7]), random.choice(sizes)]))
        block = (int(random.integers(3)), int(random.choice(sizes[1:9]))) if random.random() < 0.4 else None
        places = [np.arange(size) * (random.random() < 0.6) for size in shape]
        if block:
            places[block[0]] = np.arange(shape[block[0]]) // block[1]
        parameters = random.random((random.choice([2, 4]), *(place.max() + 1 for place in places)), np.float32)
        expected = parameters[:, *np.ix_(*places)].reshape(len(parameters), -1)
        first, out = random.choice([0, 0, 8, 16, 21]), np.empty(expected.shape, np.float32)
        spread_out()(*Broadcast(parameters, block).over(shape), first, out)
        assert_array_equal(out[:, first:], expected[:, first:], f"{shape} {block} {parameters.shape}")


if __name__ == "__main__":
    for check in (check_floats, check_integers, check_reductions, check_partial_sets, check_layouts):
        check()
    print(LANES)
