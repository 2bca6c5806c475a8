"""The conventions of layout that tensors of different ranks share."""

from qinspect.analysis.measure.device.dump_layouts import LAYOUTS, layouts


def test_one_convention_moves_the_channels_of_four_axes_and_leaves_sequences():
    def order(shape, convention):
        found = layouts(shape, 1, None, 1)
        return next(layout.order for layout, facts in found.items() if convention in facts.conventions)

    orders = [(order((1, 13, 384), each), order((1, 12, 13, 32), each)) for each in LAYOUTS]
    assert ((0, 1, 2), (0, 2, 3, 1)) in orders
    assert len(set(orders)) == len(LAYOUTS)
