from qinspect.analysis.results.ordering import sqnr_for_ordering_db
from qinspect.model.measurements import Local, Measurement


def measured(sqnr_db, zeroed):
    rest = dict.fromkeys(("clipped", "levels_used", "rmse_steps", "clipping_share", "mean_error", "max_error"), 0)
    return Measurement(local=Local(source="inputs", sqnr_db=sqnr_db, zeroed=zeroed, **rest))


def test_zeroed_values_outweigh_a_flattering_sqnr():
    order = [measured(float("nan"), 0), measured(770, 0.9), measured(20, 0.01), measured(40, 0), Measurement()]
    figures = [sqnr_for_ordering_db(measurement) for measurement in order]
    assert figures == sorted(set(figures))
