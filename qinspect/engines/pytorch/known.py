"""The only operators that a file can make qinspect call. Each computes on tensors or sizes, and does nothing else."""

import math
import operator
from collections.abc import Callable
from typing import Any

_ATEN = """
    __and__ __iand__ __ior__ __lshift__ __or__ __rshift__ __xor__ abs acos add addcdiv addcmul angle asin atan atan2
    bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil clamp clamp_max clamp_min
    clip complex conj cos cosh div divide eq erf erfc exp exp2 expm1 floor floor_divide fmod ge greater gt imag isfinite
    isin isinf isnan le lerp less log log10 log1p log2 logical_and logical_not logical_or logical_xor logit lt maximum
    minimum mul multiply nan_to_num ne neg polar pow real reciprocal remainder round rsqrt rsub sign sin sinh sqrt
    square sub subtract tan true_divide trunc where

    _log_softmax _prelu_kernel _safe_softmax _softmax celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh
    leaky_relu log_sigmoid log_softmax mish prelu relu relu6 selu sigmoid silu softmax softplus softshrink tanh
    threshold

    _weight_norm addmm baddbmm bilinear bmm cdist conv1d conv2d conv3d conv_transpose1d conv_transpose2d
    conv_transpose3d convolution cosine_similarity dot einsum embedding embedding_bag gru gru_cell linear lstm lstm_cell
    matmul mm mv outer rnn_relu rnn_tanh scaled_dot_product_attention tensordot

    _native_batch_norm_legit_no_training alpha_dropout batch_norm dropout feature_dropout group_norm instance_norm
    layer_norm native_group_norm native_layer_norm rms_norm

    _adaptive_avg_pool2d _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact2d adaptive_avg_pool1d
    adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d affine_grid_generator avg_pool1d
    avg_pool2d avg_pool3d col2im grid_sampler grid_sampler_2d im2col max_pool1d max_pool2d max_pool2d_with_indices
    max_pool3d max_unpool2d upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d upsample_trilinear3d

    all amax amin aminmax any argmax argmin argsort bucketize cumprod cumsum diff fft_fft fft_fft2 fft_ifft fft_ifft2
    fft_irfft fft_irfft2 fft_rfft fft_rfft2 linalg_norm linalg_vector_norm logsumexp max mean median min nonzero norm
    prod sort std stft sum topk var var_mean

    _to_copy _unsafe_view alias broadcast_tensors broadcast_to cat channel_shuffle chunk clone concat constant_pad_nd
    contiguous copy detach diag_embed diagonal expand expand_as fill flatten flip gather hstack index index_add
    index_copy index_put index_select lift_fresh_copy masked_fill masked_scatter masked_select meshgrid movedim mT
    narrow numpy_T one_hot pad permute pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d repeat
    repeat_interleave replication_pad2d reshape reshape_as roll scatter scatter_add select select_scatter slice
    slice_scatter split split_with_sizes squeeze stack swapaxes t take_along_dim tensor_split tile to transpose tril
    triu type_as unbind unflatten unfold unsqueeze view view_as view_as_complex view_as_real vstack zero

    _local_scalar_dense arange empty empty_like eye full full_like hann_window item linspace new_empty new_full new_ones
    new_zeros ones ones_like scalar_tensor sym_numel sym_size zeros zeros_like
"""
ATEN = frozenset(_ATEN.split())
"""By their names without an overload. The forms that change their input, which end in "_", are known too."""

ASSERTIONS = frozenset(
    {
        "_assert_async",
        "_assert_scalar",
        "_assert_tensor_metadata",
        "sym_constrain_range",
        "sym_constrain_range_for_size",
    }
)
"""They have no result, and are left out. Some assert the device on which the model was exported."""

_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "neg",
    "and_",
    "or_",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
)


def _power(base: float, exponent: float) -> float:
    """The power, which is an integer if Python's is. Raises OverflowError before it can grow without bounds."""
    in_float = math.pow(base, exponent)
    return base**exponent if isinstance(base, int) and isinstance(exponent, int) else in_float


ON_SIZES: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _ARITHMETIC},
    "_operator.pow": _power,
    "math.ceil": math.ceil,
    "math.floor": math.floor,
    "math.trunc": math.trunc,
    "torch._sym_sqrt": math.sqrt,
    "torch.sym_float": float,
    "torch.sym_int": int,
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.sym_not": operator.not_,
}
"""The arithmetic on sizes that only a run knows."""
