"""Whatever the parameters and shapes, the rules give a verdict, and NumPy gives no warning."""

from math import inf, nan

import numpy as np
import pytest

from qinspect.backends.records import TARGETS
from qinspect.model.graph import Window
from qinspect.model.quantizers import Dynamic
from qinspect.rules.facts.bounds.layers import TRANSFERS
from qinspect_kernels.number_types import NUMBER_TYPES
from tests.rules.graphs import Net, affine, fake

pytestmark = pytest.mark.filterwarnings("error")

SANE = [0.02, 0.02, 1, 1e-4]
ODD = [*SANE, nan, inf, -inf, 0, -1, 1e-44, 3e38]
SHAPES = [(), (3,), (3, 3), (3, 3), (2, 3), (3, 4), (3, 3, 1), (3, 0)]
TYPES = ["int8", "int8", "int8", "uint8", "int16", "int32", "int4", "float8_e4m3fn", "nf4"]


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def values(self):
        shape = self.pick((), (), (), (), (3,), (3,), (2,), (3, 1), (3, 2), (0,))
        return self.rng.choice(self.pick(SANE, SANE, ODD), shape)

    def affine(self, dtype):
        zero_point, axis = self.pick(0, 0, 0, 3, self.values()), self.pick(None, 0, -1)
        return affine(self.values(), zero_point, dtype, axis=axis, block_size=self.pick(0, 0, 0, 2))

    def quantizer(self):
        ranged = fake(-self.values(), self.values(), levels=self.pick(0, 1, 2, 255, 256, 256))
        return self.pick(None, Dynamic(NUMBER_TYPES["uint8"]), ranged, *[self.affine(self.pick(*TYPES))] * 4)

    def layer(self, net, kind, inputs, name):
        pick = self.pick
        net.layer(
            kind, inputs, name, self.quantizer(), pick(*SHAPES, None),
            integer=pick(True, False), passes_codes=pick(True, *[False] * 5), accumulates=pick(True, *[False] * 9),
            clamp=pick(None, (0, inf), (0, 6), (nan, 1)), axis=pick(None, 0, -1, 5), permutation=pick(None, (1, 0)),
            weight_layout=pick("OI*", "O*I", "1*O", "GOI*") if kind == "conv" else pick("OI", "IO"),
            window=Window((1,), (1,), "same_upper", pick(1, 3)) if kind == "conv" else None,
        )  # fmt: skip


def odd_net(dice):
    net, pick = Net(), dice.pick
    x = net.input("x", dice.quantizer(), pick(*SHAPES, None, (None, 3)))
    codes = dice.rng.integers(-127, 128, pick(*SHAPES, *[(3, 3), (3, 3, 1)] * 4)).astype(pick(np.int8, np.float32))
    weights = net.constant("w", codes, dice.quantizer())
    bias = dice.rng.choice([0, 5, 2**31 - 9, 2**31 - 1], pick((3,), (3,), (3,), (1, 3), (2,), ()))
    bias = net.constant("b", bias.astype(pick(np.int32, np.float32)), dice.affine("int32"), "bias")
    dice.layer(net, "conv" if codes.ndim == 3 else "dense", [x, weights, bias], "y")
    for i in range(4):
        inputs = [pick(*net.tensors) for _ in range(pick(1, 2, 2, 3))]
        dice.layer(net, pick(*TRANSFERS, "other"), inputs, f"z{i}")
    return net


def test_every_odd_graph_gets_a_verdict():
    dice, rules = Dice(0), set()
    for _ in range(1200):
        for finding in odd_net(dice).findings(dice.pick(*TARGETS)):
            assert finding.tensors and finding.message and finding.help
            rules.add(finding.rule)
    assert len(rules) >= 17
