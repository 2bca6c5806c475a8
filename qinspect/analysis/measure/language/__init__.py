"""Measures a language model's checkpoint on text.

Every module here imports torch, so call `engines.language.require_torch` first. `chunks` cuts the text, and `running`
takes it through the model and its reference, for the meters of `stream` and `predictions`. `sensitivity` makes the
backward pass on which a ranking and a choice of types rest.
"""
