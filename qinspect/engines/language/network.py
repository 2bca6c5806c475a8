"""A checkpoint as a Transformers model that holds none of its matrices."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import transformers
from torch.utils.checkpoint import checkpoint

from qinspect.engines.language.bindings import bind
from qinspect.engines.language.configs import config_of
from qinspect.engines.language.failures import failing_as
from qinspect.engines.language.rounding import install
from qinspect.engines.language.weights import LazyWeight, Watcher
from qinspect.errors import cannot_run
from qinspect.formats.safetensors.activations import Activations, activations_of, has_online_transforms
from qinspect.model.graph import Graph
from qinspect_kernels.cores import CORES

RUNTIME = f"Transformers {transformers.__version__} on torch {torch.__version__}, in float32"

OnBlock = Callable[[int, torch.Tensor], object]
"""Takes a block's number and the residual stream that leaves it, as [chunks, tokens, channels]."""
OnLayer = Callable[[str, torch.Tensor], object]


class Network:
    """A checkpoint that is ready to run.

    It runs in two steps, so that the logits of only a few positions exist at a time: `hidden`, then `logits`.
    """

    def __init__(self, graph: Graph) -> None:
        """Raises RunError if the checkpoint cannot be run."""
        self.graph = graph
        torch.set_num_threads(min(torch.get_num_threads(), CORES))  # no more than this process may use
        with failing_as(graph.path, "Transformers cannot build a model from its settings"):
            config = config_of(graph)
            self.is_float16 = config.dtype == torch.float16
            self.model = _without_weights(config)
            self.config = self.model.config.get_text_config()
            body, self.blocks = _find_blocks(self.model, graph)
            self.body = self.model.get_submodule(body)
            self.tensor_names = bind(self.model, graph, _needed(self.model, body))
            """For each parameter, the names of its tensors in the file."""
            lazy = (weight for weight in self.model.parameters() if isinstance(weight, LazyWeight))
            self.matrices = {matrix.key: matrix for weight in lazy for matrix in weight.matrices}
            activations = _activations(graph)
            self.rounders = install(self.model, self.blocks, list(self.matrices.values()), activations)
        self.notes = activations.notes
        self.vocabulary: int = self.model.get_input_embeddings().weight.shape[0]
        self._output_type: Any = None

    @property
    def context(self) -> int | None:
        """The most tokens that the model takes at a time."""
        return getattr(self.config, "max_position_embeddings", None)

    def hidden(
        self, tokens: torch.Tensor, on_block: OnBlock | None = None, on_layer: OnLayer | None = None
    ) -> torch.Tensor:
        """What the head takes, as [chunks, tokens, channels]. `on_layer` gets each module's name and result."""
        with ExitStack() as hooks, failing_as(self.graph.path, "Transformers failed to run it"):
            for number, block in enumerate(self.blocks if on_block else ()):
                hooks.enter_context(block.register_forward_hook(partial(_pass_on, on_block, number)))
            for name, module in self.model.named_modules() if on_layer else ():
                hooks.enter_context(module.register_forward_hook(partial(_pass_on, on_layer, name)))
            output = self.body(input_ids=tokens, use_cache=False, return_dict=True)
        self._output_type = type(output)
        return output.last_hidden_state

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        """[positions, vocabulary] for some positions of `hidden`, with the model's own scaling or capping."""
        output = self._output_type(last_hidden_state=hidden[None])
        with (
            replacing_forward(self.body, lambda *args, **kwargs: output),
            failing_as(self.graph.path, "Transformers failed to run its head"),
        ):
            tokens = torch.zeros(1, 1, dtype=torch.long)
            return self.model(input_ids=tokens, use_cache=False, return_dict=True).logits[0]

    @contextmanager
    def watched(self, watcher: Watcher, after_block: Callable[[], object]) -> Iterator[None]:
        """Within this, a backward pass shows `watcher` each use of a matrix.

        Only each block's input is kept. The block runs again when its turn comes, and `after_block` is called before.
        """

        def keeping_only_the_input(forward: Callable[..., Any], x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            def run(x: torch.Tensor) -> Any:
                after_block()
                return forward(x, *args, **kwargs)

            return checkpoint(run, x.requires_grad_(), use_reentrant=True, preserve_rng_state=False)

        with ExitStack() as stack, torch.enable_grad():
            for block in self.blocks:
                stack.enter_context(replacing_forward(block, partial(keeping_only_the_input, block.forward)))
            for matrix in self.matrices.values():
                matrix.watcher = watcher
                stack.callback(setattr, matrix, "watcher", None)
            with failing_as(self.graph.path, "its backward pass failed"):
                yield


@contextmanager
def replacing_forward(module: torch.nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    module.forward = forward
    try:
        yield
    finally:
        del module.forward


def _pass_on(receive: Any, label: object, *call: Any) -> None:
    """A forward hook that hands on a module's first result."""
    _, _, output = call
    result = output[0] if isinstance(output, tuple) else output
    if isinstance(result, torch.Tensor) and result.is_floating_point() and result.numel():
        receive(label, result)


def _activations(graph: Graph) -> Activations:
    if graph.format == "gguf":
        return Activations()
    if has_online_transforms(graph.source):
        raise cannot_run(graph.path, "its transform_config rotates activations as it runs, which qinspect does not do")
    return activations_of(graph.source)


def _without_weights(config: transformers.PreTrainedConfig) -> Any:
    """The model with its parameters on the meta device, and with the buffers that it computes, such as RoPE's."""
    caps_scores = getattr(config.get_text_config(), "attn_logit_softcapping", None)  # which torch's attention cannot
    model_class: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    is_fused = model_class._supports_sdpa and not caps_scores
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            config,
            dtype=torch.float32,
            attn_implementation="sdpa" if is_fused else "eager",
            experts_implementation="eager",
            trust_remote_code=False,
        )
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            module._buffers[name] = torch.zeros_like(buffer, device="cpu")
    model.initialize_weights()
    return model.eval().requires_grad_(False)


def _find_blocks(model: Any, graph: Graph) -> tuple[str, torch.nn.ModuleList]:
    """The decoder's name, and its list of blocks."""
    decoder = model.get_decoder()
    lists = [(name, module) for name, module in decoder.named_modules() if isinstance(module, torch.nn.ModuleList)]
    if not lists:
        raise cannot_run(graph.path, f"Transformers' {model.config.model_type} has no list of blocks")
    name, blocks = max(lists, key=lambda pair: sum(weight.numel() for weight in pair[1].parameters()))
    body = decoder.get_submodule(name.rpartition(".")[0])
    return next(name for name, module in model.named_modules() if module is body), blocks


def _needed(model: Any, body: str) -> tuple[str, ...]:
    """How the names of the parameters that text goes through start. A model's towers for images are left out."""
    outside = [f"{name}." for name, child in model.named_children() if not f"{body}.".startswith(f"{name}.")]
    return f"{body}.", *outside
