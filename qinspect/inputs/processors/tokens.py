"""Text to tokens, by the `tokenizers` library."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from msgspec import Struct

from qinspect.errors import FileError, QinspectError, missing_extra
from qinspect.files import read_text, refuse_lfs_pointer
from qinspect.inputs.processors.folder import Folder, converted, not_implemented
from qinspect.inputs.roles import InputRole
from qinspect.model.sizes import Size
from qinspect_kernels.number_types import Array

if TYPE_CHECKING:
    import tokenizers

_MOST_TOKENS = 2048
"""Texts are cut here if nothing sets a lower limit, since attention's memory grows with the square."""
_WORDPIECE_MODELS = ("bert", "distilbert", "electra", "mobilebert", "squeezebert", "convbert")
"""Those whose vocab.txt is all of BERT's tokenizer."""
_SAVE_IT = "write a tokenizer.json with Transformers: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)"


class _AddedToken(Struct, frozen=True):
    content: str


class _Settings(Struct, frozen=True):
    """The part of tokenizer_config.json that changes how a plain text is cut into tokens."""

    tokenizer_class: str | None = None
    model_max_length: float | None = None
    padding_side: Literal["left", "right"] = "right"
    truncation_side: Literal["left", "right"] = "right"
    pad_token: str | _AddedToken | None = None
    bos_token: str | _AddedToken | None = None
    eos_token: str | _AddedToken | None = None
    add_bos_token: bool | None = None
    add_eos_token: bool | None = None
    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    tokenize_chinese_chars: bool | None = None
    add_prefix_space: bool | None = None
    split_special_tokens: bool | None = None
    do_basic_tokenize: bool | None = None
    never_split: list[str] | None = None
    src_lang: str | None = None


@contextmanager
def _failing_as(file: Path) -> Iterator[None]:
    """Report the library's failures as FileError. It raises plain Exceptions, and Rust's panics are not even those."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, QinspectError | KeyboardInterrupt | SystemExit):
            raise
        raise FileError(file, f"this tokenizer cannot be used: {error}") from error


def open_tokenizer(file: Path) -> tokenizers.Tokenizer:
    """The tokenizer of a tokenizer.json or of BERT's vocab.txt, with no padding and no limit on the length."""
    try:
        import tokenizers
    except ImportError:
        raise missing_extra(file, "reading a tokenizer", "text") from None
    refuse_lfs_pointer(file)
    text = read_text(file)
    with _failing_as(file):
        if file.name == "vocab.txt":
            vocabulary = {token: number for number, token in enumerate(text.removesuffix("\n").split("\n"))}
            text = tokenizers.BertWordPieceTokenizer(vocabulary).to_str()
        backend = tokenizers.Tokenizer.from_str(text)
    backend.no_truncation()  # calibration often leaves its own length in the file
    backend.no_padding()
    return backend


class TextProcessor:
    """Gives each text as many tokens as the input allows: cut at its longest, and padded to its shortest."""

    def __init__(self, folder: Folder, file: Path, length: Size) -> None:
        self._file = file
        folder.files[file] = None
        settings_file = file.with_name("tokenizer_config.json")
        settings = converted(settings_file, folder.read(settings_file) if settings_file.is_file() else {}, _Settings)
        _refuse_unimplemented(file, settings_file, settings, folder.config.model_type)
        self._backend = open_tokenizer(file)
        stated = (settings.model_max_length, folder.config.max_position_embeddings, folder.config.n_positions)
        longest = int(min(length.high, _MOST_TOKENS, *(limit for limit in stated if limit and limit > 0)))
        self._longest = max(longest, length.low, 1)
        self.description = f"text tokenized by {file}, at most {self._longest:,} tokens a sample"
        with _failing_as(file):
            _apply(settings, self._backend)
            _refuse_other_ends(settings_file, settings, self._backend)
            self._backend.enable_truncation(self._longest, direction=settings.truncation_side)
            if length.low > 1:
                pad_id = self._pad_id(settings)
                self._backend.enable_padding(direction=settings.padding_side, pad_id=pad_id, length=length.low)
                self.description += f", padded on the {settings.padding_side} to {length.low:,} with token {pad_id}"

    def __call__(self, origin: Path, text: str, second: str | None = None) -> dict[InputRole, Array]:
        with _failing_as(self._file):
            encoding = self._backend.encode(text, second)
        if not any(encoding.attention_mask):
            raise FileError(origin, f"{self._file} makes no tokens of {text[:40]!r}")
        return {
            "tokens": np.array(encoding.ids, np.int64),
            "mask": np.array(encoding.attention_mask, np.int64),
            "segments": np.array(encoding.type_ids, np.int64),
        }

    def _pad_id(self, settings: _Settings) -> int:
        """The padding token. A decoder often has none, and is padded with the token that ends a text."""
        for token in (settings.pad_token, "[PAD]", "<pad>", settings.eos_token, "<|endoftext|>", "</s>"):
            name = _spelling(token)
            if name and (number := self._backend.token_to_id(name)) is not None:
                return number
        raise FileError(self._file, "the model's length is fixed, but no pad_token is named in tokenizer_config.json")


def _refuse_unimplemented(file: Path, settings_file: Path, settings: _Settings, model_type: str | None) -> None:
    kind = (settings.tokenizer_class or model_type or "").lower().partition("tokenizer")[0]
    if file.name == "vocab.txt" and kind not in _WORDPIECE_MODELS:
        raise FileError(file, f"nothing beside it says that it is for BERT's tokenizer; {_SAVE_IT}")
    if file.name == "vocab.txt" and file.with_name("added_tokens.json").exists():
        raise not_implemented(file, "added_tokens.json beside a vocab.txt", _SAVE_IT)
    asked = {
        "do_basic_tokenize": settings.do_basic_tokenize is False,
        "never_split": bool(settings.never_split),
        "src_lang": settings.src_lang is not None,
    }
    for name, is_asked in asked.items():
        if is_asked:
            raise not_implemented(settings_file, f"the setting {name}", "save the tokens as arrays")


def _spelling(token: str | _AddedToken | None) -> str | None:
    return token.content if isinstance(token, _AddedToken) else token


def _refuse_other_ends(settings_file: Path, settings: _Settings, backend: tokenizers.Tokenizer) -> None:
    """Raises FileError if the two files disagree on a text's first or last token, as Transformers' versions then do."""
    tokens = backend.encode("a").tokens
    ends = {
        "add_bos_token": (settings.add_bos_token, settings.bos_token, tokens[:1]),
        "add_eos_token": (settings.add_eos_token, settings.eos_token, tokens[-1:]),
    }
    for name, (is_asked, token, end) in ends.items():
        if is_asked is not None and token is not None and is_asked != (end == [_spelling(token)]):
            raise not_implemented(settings_file, f"a setting {name} that tokenizer.json does not follow", _SAVE_IT)


def _apply(settings: _Settings, backend: tokenizers.Tokenizer) -> None:
    """Let tokenizer_config.json override tokenizer.json where Transformers does."""
    from tokenizers import normalizers, pre_tokenizers

    if isinstance(backend.normalizer, normalizers.BertNormalizer):
        overrides = {
            "lowercase": settings.do_lower_case,
            "strip_accents": settings.strip_accents,
            "handle_chinese_chars": settings.tokenize_chinese_chars,
        }
        for name, value in overrides.items():
            if value is not None:
                setattr(backend.normalizer, name, value)
    if isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel) and settings.add_prefix_space is not None:
        backend.pre_tokenizer.add_prefix_space = settings.add_prefix_space
    backend.encode_special_tokens = bool(settings.split_special_tokens)
