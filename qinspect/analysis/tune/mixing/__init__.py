"""Chooses each of a checkpoint's weights' types, for the least KL within a size.

`samples` keeps a few rows of each weight from the backward pass, on which a type's cost in KL is found. `knapsack`
picks the types. `gguf_mix` has llama-quantize build them, and `verifying` scores the result on held-out text.
`compressor_mix` gives them as settings for llm-compressor. Call `engines.language.require_torch` first.
"""
