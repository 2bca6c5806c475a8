"""A Hugging Face folder's tokenizer and preprocessor, applied as Transformers would, without importing it.

`folder` finds and reads the settings. `tokens`, `pictures` and `waves` apply them, and `processor` gives what they make
to the model's inputs.
"""
