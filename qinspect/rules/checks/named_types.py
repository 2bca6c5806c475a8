"""A rule on whether a GGUF file holds the types that it is named for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from qinspect.model.graph import Graph, Tensor
from qinspect.model.packed import kind_of
from qinspect.model.weight_types import weight_types
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Subject
from qinspect.wording import listed, percent

_MIX = re.compile(
    r"(?<![A-Z0-9])"
    r"(Q[2-8]_K(?:_(?:[SML]|X+L))?|IQ[1-4]_(?:X{0,2}S|M|NL)|T?Q[1-8]_[01]|BF16|FP?16|MXFP4|NVFP4)"
    r"(?![A-Z0-9])"
)
_OWN_MIX = re.compile(r"(?<![A-Z0-9])UD[-_.]|_X+L(?![A-Z0-9])|BPW|MIX(?:ED)?(?![A-Z])")
"""Marks a publisher's own mix, whose name promises a size more than a type."""
_MAIN_TYPES = {
    "IQ2_S": ("IQ2_XS", "IQ2_S"),
    "IQ2_M": ("IQ2_S",),
    "IQ3_XS": ("IQ3_S", "IQ3_XXS"),
    "IQ3_M": ("IQ3_S",),
    **dict.fromkeys(("F16", "FP16", "BF16"), ("float16", "bfloat16")),
}
"""The types that llama-quantize gives most tensors, for the mixes that are not named after theirs."""
_LONG_BLOCK = 256
_HAS_LONG_BLOCKS = re.compile(r"Q\d_K|IQ\d_(?!NL)|TQ")
_LEAST_SHARE = 0.2
"""A stock mix keeps its own type for a third or more of the layers' weights. GPT-2's Q3_K_M keeps the least."""
_MOST_STOCK_TYPES = 2
"""A stock mix gives a projection one type, and a better one in some blocks."""
_TABLES = re.compile(r"embd|embed|^output\.")
"""Embeddings and the head, which any mix may store in any type."""
_REMEDY = "name the file for what it holds, or quantize it again"
_FALLBACK_REMEDY = "choose among the types with blocks of 32: IQ4_NL, Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0"


@rule("types-not-as-named")
def types_not_as_named(model: Subject) -> Iterator[Hit]:
    """A GGUF file's weights are not of the type that its name promises.

    People choose a file by its name, and then get another size and quality. The K and most IQ types need rows that are
    a multiple of 256 long, and llama-quantize gives any other row a wider type. The rule warns if that befalls most of
    the layers' weights, or if under a fifth of them have the named type. Embeddings, the head and experts that stay in
    MXFP4 do not count. A mix of someone's own, named UD- or _XL or with three types in one projection, may use any
    types within one bit of its name. If the name has no type, a stock mix must have some of `general.file_type`.

    Example: SmolLM2-135M has rows of 576, so its Q3_K_M holds no Q3_K tensor, and is larger than its Q4_0.

    Remedy: choose a type that fits the rows, or name the file for what it holds.

    Source: llama-quantize's choice of each tensor's type.
    """
    graph = model.graph
    if graph.format != "gguf" or graph.unread or graph.metadata.is_remixed:
        return
    weights = [tensor for tensor in graph.tensors if len(tensor.shape or ()) > 1 and not _TABLES.search(tensor.name)]
    if weight_types(weights) and (promise := _broken_promise(graph, weights)):
        yield _hit(*promise, weights)


def _broken_promise(graph: Graph, weights: Sequence[Tensor]) -> tuple[str, str] | None:
    """Where the file names a mix that it does not hold, and that mix. Of several in its name, one must hold."""
    name = graph.path.stem.upper()
    is_own_mix = _OWN_MIX.search(name) is not None or _was_chosen_by_tensor(weights)
    if mixes := _MIX.findall(name):
        return None if any(_holds(mix, weights, is_own_mix) for mix in mixes) else ("its name", mixes[-1])
    mix = graph.metadata.mix
    if mix is None or is_own_mix or any(each.dtype in _main_types(mix) for each in weight_types(graph.tensors)):
        return None
    return "general.file_type", mix


def _was_chosen_by_tensor(weights: Sequence[Tensor]) -> bool:
    """Whether some projection has more types than a stock mix would give it."""
    kinds = {(kind_of(tensor.name), tensor.quantizer.type_name) for tensor in weights if tensor.quantizer}
    return max(Counter(projection for projection, _ in kinds).values(), default=0) > _MOST_STOCK_TYPES


def _holds(mix: str, weights: Sequence[Tensor], is_own_mix: bool) -> bool:
    if mix != "MXFP4":  # gpt-oss was trained with such experts, and its files keep them under every name
        weights = [tensor for tensor in weights if not _is_mxfp4_expert(tensor)]
    types = weight_types(weights)
    if is_own_mix:
        kept = [each for each in types if abs(_nominal_bits(each.dtype) - _nominal_bits(mix)) <= 1]
    elif _unfit_row_length(mix, weights):
        return False
    else:
        kept = [each for each in types if each.dtype in _main_types(mix)]
    return sum(each.weights for each in kept) >= _LEAST_SHARE * sum(each.weights for each in types)


def _is_mxfp4_expert(tensor: Tensor) -> bool:
    return "_exps." in tensor.name and tensor.quantizer is not None and tensor.quantizer.type_name == "MXFP4"


def _main_types(mix: str) -> tuple[str, ...]:
    return _MAIN_TYPES.get(mix, (re.sub(r"(?<=_K)_.*", "", mix),))


def _nominal_bits(name: str) -> int:
    """The first number in the name of a type or a mix."""
    return int(re.findall(r"\d+", name)[0])


def _unfit_row_length(mix: str, weights: Sequence[Tensor]) -> int | None:
    """The commonest length of the rows that the mix's blocks cannot fill, if such rows hold most of the weights."""
    unfit: Counter[int] = Counter()
    for tensor in weights if _HAS_LONG_BLOCKS.match(mix) else ():
        if tensor.shape and (length := tensor.shape[-1].low) % _LONG_BLOCK:
            unfit[length] += tensor.value_count
    return unfit.most_common(1)[0][0] if 2 * unfit.total() > sum(tensor.value_count for tensor in weights) else None


def _hit(where: str, mix: str, weights: Sequence[Tensor]) -> Hit:
    types = weight_types(weights)
    total = sum(each.weights for each in types)
    named = sum(each.weights for each in types if each.dtype in _main_types(mix))
    others = [f"{percent(each.weights / total)} {each.dtype}" for each in types if each.dtype not in _main_types(mix)]
    share = f"only {percent(named / total)}" if named else "none"
    message = f"{where} says {mix}, but {share} of the layers' weights are {_main_types(mix)[0]} ({listed(others)})"
    if length := _unfit_row_length(mix, weights):
        message += f", since rows of {length:,} do not divide into blocks of {_LONG_BLOCK}"
    return Hit("warning", "", message, _FALLBACK_REMEDY if length else _REMEDY, explains=())
