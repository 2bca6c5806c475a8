import random

import pytest

from qinspect.report.content.shortening import Shortener, shortened

PARTS = "attention/self/query", "attention/self/key", "attention/output/dense", "intermediate/dense", "output/dense"
NAMES = [
    f"/encoder/layer.{layer}/{part}/{op}_output_0" for layer in range(12) for part in PARTS for op in ("MatMul", "Add")
]


@pytest.mark.parametrize("width", [34, 44])
def test_short_names_differ_and_keep_their_layer(width):
    short = [Shortener(NAMES).fit(name, width) for name in NAMES]
    assert len(set(short)) == len(NAMES) and all("layer." in name for name in short)


def test_the_words_that_go_are_those_that_tell_nothing():
    assert Shortener(NAMES).fit(NAMES[-10], 24) == "…layer.11…query/MatMul…"
    assert Shortener(NAMES).fit("another model's long name", 10) == shortened("another model's long name", 10)


def test_any_name_fits_any_width():
    choose = random.Random(0).choices
    names = ["".join(choose("ab1._/ 重…", k=length)) for length in range(40) for _ in range(3)]
    shortener = Shortener(names)
    for name in names:
        assert all(len(shortener.fit(name, width)) <= width for width in range(1, 42))
        assert shortener.fit(name, len(name)) == name
