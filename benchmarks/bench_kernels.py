"""Each elementwise kernel in each layout, from 1K to 64M values. A row shows the worst size, and names the best."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

import qinspect_kernels as kernels
from benchmarks.bench_integer import onnxruntime_node
from benchmarks.harness import Row, time_calls
from qinspect_kernels.cores import CORES
from qinspect_kernels.cpu import HAS_AVX512
from qinspect_kernels.grids import AffineGrid
from qinspect_kernels.number_types import NUMBER_TYPES, Array

BLOCK = 32
SIZES = {"1K": (16, 64), "128K": (128, 1024), "4M": (2048, 2048), "64M": (8192, 8192)}
LAYOUTS = {"per tensor": None, "first axis": 0, "last axis": 1, "blocked": None}
"""Each layout's channel axis."""
PER_TENSOR_TARGET = 30 if HAS_AVX512 else 20
LAYOUT_TARGET = 14
"""How many times faster than NumPy the fused pass should be: per tensor, and in any other layout."""

Calls = tuple[Callable[[], object], Callable[[], object]]
"""Ours, and the peer's."""


@cache
def normal(size: str) -> Array:
    return np.random.default_rng(0).standard_normal(SIZES[size], np.float32)


def grid_for(x: Array, layout: str) -> AffineGrid:
    rows, columns = x.shape
    shape = {"per tensor": (), "first axis": (rows, 1), "last axis": (1, columns), "blocked": (rows, columns // BLOCK)}
    scale = np.asarray(np.random.default_rng(1).uniform(0.027, 0.033, shape[layout]), np.float32)
    block = (1, BLOCK) if layout == "blocked" else None
    return AffineGrid(scale, np.zeros(scale.shape, np.int8), NUMBER_TYPES["int8"], block)


def broadcasting(x: Array, grid: AffineGrid) -> tuple[Array, Array]:
    """The tensor and its scales, with each block as a row."""
    return (x.reshape(-1, BLOCK), grid.scale.reshape(-1, 1)) if grid.block else (x, grid.scale)


def numpy_apply(x: Array, scale: Array) -> Array:
    return np.clip(np.rint(x / scale), -128, 127) * scale


def numpy_figures(x: Array, y: Array) -> object:
    error = y - x
    return np.linalg.norm(x), np.linalg.norm(error), [np.histogram(values, 256) for values in (x, y, error)]


def fused(x: Array, grid: AffineGrid, axis: int | None, threads: int = 1) -> Calls:
    """One more batch for a running meter. NumPy gives no figures by channel."""
    values, scale = broadcasting(x, grid)
    meter = kernels.Meter(grid, channel_axis=axis)
    return partial(meter.update, x, threads=threads), lambda: numpy_figures(values, numpy_apply(values, scale))


def compare(x: Array, grid: AffineGrid, axis: int | None) -> Calls:
    stored = kernels.apply(x, grid)
    return partial(kernels.compare, x, stored, channel_axis=axis, grid=grid), partial(numpy_figures, x, stored)


def fake_quantize(x: Array, grid: AffineGrid, axis: int | None, threads: int = CORES) -> Calls:
    """Both sides use this many threads, read the input in place and reuse their output."""
    import openvino
    from openvino import opset13

    x, scale = broadcasting(x, grid)
    bounds, source = (np.asarray(-127 * scale), np.asarray(127 * scale)) * 2, opset13.parameter(x.shape, np.float32)
    model = openvino.Model([opset13.fake_quantize(source, *map(opset13.constant, bounds), 255)], [source])
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.compile_model(model, "CPU", settings).create_infer_request()
    ours = partial(kernels.fake_quantize, x, *bounds, 255, out=np.empty_like(x), threads=threads)
    return ours, partial(request.infer, [x], share_inputs=True, share_outputs=True)


def linear(name: str, x: Array, grid: AffineGrid, axis: int | None) -> Calls:
    """One thread on both sides. onnxruntime reuses its output's memory, where ours is new."""
    values, result = (x, np.int8) if name == "quantize" else (kernels.quantize(x, grid), np.float32)
    parameters = [array if grid.block else array.squeeze() for array in (grid.scale, grid.zero_point)]
    attributes = {"axis": 1, "block_size": BLOCK} if grid.block else {"axis": axis or 0}
    theirs = onnxruntime_node(f"{name.title()}Linear", [values, *parameters], 1, result, **attributes)
    return partial(getattr(kernels, name), values, grid, threads=1), theirs


def apply(x: Array, grid: AffineGrid, axis: int | None) -> Calls:
    return partial(kernels.apply, x, grid, threads=1), partial(numpy_apply, *broadcasting(x, grid))


def scale(x: Array, grid: AffineGrid, axis: int | None) -> Calls:
    x, factor = broadcasting(x, grid)
    return partial(kernels.scale, x, factor, factor), lambda: x * factor + factor


def numpy_requantize(codes: Array, scale: Array) -> Array:
    reals = (codes.astype(np.float32) - 120) * scale
    return np.floor((reals.astype(np.float64) / np.float32(0.05) + 100).clip(0, 255) + 0.5).astype(np.uint8)


def requantize(x: Array, grid: AffineGrid, axis: int | None) -> Calls:
    codes, scale = broadcasting(kernels.quantize(x, grid).view(np.uint8), grid)
    return partial(kernels.requantize, codes, scale[()], 120, 0.05, 100), partial(numpy_requantize, codes, scale)


def choosing(name: str, x: Array, grid: AffineGrid, axis: int | None) -> Calls:
    a, old = kernels.quantize(x, grid).view(np.uint8), (grid.scale[()], 120)
    b, condition, plain = ~a, [x > 0] * (name == "select"), getattr(np, name.replace("select", "where"))
    ours = partial(getattr(kernels, name), *condition, a, b, old, old, (0.05, 100))
    return ours, lambda: plain(*condition, numpy_requantize(a, grid.scale), numpy_requantize(b, grid.scale))


def timed(job: str, peer: str, calls: Calls, target: float | None, rounds: int = 5) -> Row:
    ours_s, peer_s = time_calls(*calls, rounds=rounds, at_least_s=0.01)
    return Row(job, peer, ours_s, peer_s, target)


def over_sizes(name: str, peer: str, calls: Callable[..., Calls], layout: str, target: float | None = None) -> Row:
    found = []
    for size in SIZES:
        x = normal(size)
        found.append(timed(size, peer, calls(x, grid_for(x, layout), LAYOUTS[layout]), target, 1 + 4 * (size != "64M")))
    worst, *_, best = sorted(found, key=lambda row: row.peer_s / row.ours_s)
    return replace(worst, job=f"{name}, {layout}, {worst.job} (best: {best.peer_s / best.ours_s:.1f}x at {best.job})")


def special_fused_rows() -> Iterator[Row]:
    x = normal("4M")
    grid = grid_for(x, "per tensor")
    yield timed("fused pass, channels in runs of 4, 4M", "NumPy", fused(x.reshape(-1, 512, 4), grid, 1), LAYOUT_TARGET)
    rows = x.reshape(-1, 4)
    yield timed(
        "fused pass, 1M channels of 4 values", "NumPy", fused(rows, grid_for(rows, "first axis"), 0), LAYOUT_TARGET
    )
    two, one = (fused(normal("64M"), grid, None, threads)[0] for threads in (2, 1))
    yield timed("fused pass, two threads, 64M", "one thread", (two, one), 1.7)


def headline_rows() -> Iterator[Row]:
    """16M values, which no cache holds."""
    x = np.random.default_rng(0).standard_normal((4096, 4096), np.float32)
    grid = grid_for(x, "per tensor")
    for name, values in (("normal", x), ("post-ReLU", np.maximum(x, 0))):
        yield timed(f"fused pass, one thread, {name}, 16M", "NumPy", fused(values, grid, None), PER_TENSOR_TARGET)
    for layout in ("per tensor", "first axis"):
        calls = fake_quantize(x, grid_for(x, layout), None)
        yield timed(f"fake_quantize, {layout}, 16M", "OpenVINO CPU plugin", calls, 1, rounds=15)


def rows() -> Iterator[Row]:
    yield from headline_rows()
    for layout in LAYOUTS:
        yield over_sizes(
            "fused pass", "NumPy", fused, layout, PER_TENSOR_TARGET if layout == "per tensor" else LAYOUT_TARGET
        )
    yield from special_fused_rows()
    others: tuple[tuple[str, str, Any, float | None], ...] = (
        ("compare", "NumPy", compare, None),
        ("fake_quantize", "OpenVINO CPU plugin", fake_quantize, 1),
        ("fake_quantize, one thread", "OpenVINO CPU plugin", partial(fake_quantize, threads=1), 1),
        *((name, "onnxruntime", partial(linear, name), None) for name in ("quantize", "dequantize")),
        *((calls.__name__, "NumPy", calls, None) for calls in (apply, scale, requantize)),
    )
    for name, peer, calls, target in others:
        for layout in LAYOUTS:
            yield over_sizes(name, peer, calls, layout, target)
    for name in ("minimum", "maximum", "select"):  # in other layouts they cost what requantize does
        yield over_sizes(name, "NumPy", partial(choosing, name), "per tensor")
    normal.cache_clear()
