"""The checkpoint sample, where torch is not installed."""

import qinspect
import qinspect_samples
from qinspect.report.content.heat_map import heat_maps


def test_it_shows_its_heat_map_with_torch_alone_or_none_of_the_extra(monkeypatch):
    monkeypatch.setattr(qinspect_samples, "find_spec", lambda name: name == "torch" or None)
    inspection = qinspect.inspect("sample:stories-llama")
    assert inspection.passed and inspection.text is None and not inspection.findings
    [heat] = heat_maps(inspection)
    assert (len(heat.layers), len(heat.projections)) == (5, 7)
    assert heat.cells[0, "ffn_down"][0] > heat.cells[1, "attn_v"][0] + 10 > heat.cells[1, "ffn_down"][0] + 14


def test_it_is_small():
    folder = qinspect_samples.samples()["stories-llama"].model.parent
    assert sum(file.stat().st_size for file in folder.iterdir()) < 600_000
