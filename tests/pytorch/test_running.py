import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from torchao import quantization
from torchao.utils import unwrap_tensor_subclass

import qinspect
from qinspect import formats
from qinspect.engines import RunOptions, engine_for, switch_key
from qinspect.errors import QinspectError, RunError
from qinspect.model.edits import Edit
from qinspect.model.quantizers import Affine
from qinspect.report.content.next_step import next_command
from qinspect.testing import assert_passes
from qinspect_kernels.number_types import NUMBER_TYPES
from tests.pt2.programs import convolution
from tests.pytorch.networks import Attention, Residual, activation_figures, converted, exported, saved, seeded, sqnr_db

ONE_THREAD = RunOptions(1)


def run(path, samples):
    graph = formats.read(path)
    session = engine_for(graph).open({tensor.key for tensor in graph.tensors}, ONE_THREAD)
    return session.run({graph.inputs[0].key: samples.numpy()})[graph.outputs[0].key]


def run_in_torch(module, samples):
    result = module(samples)
    return (result["scores"] if isinstance(result, dict) else result).detach().numpy()


@pytest.fixture(scope="module")
def residual(tmp_path_factory):
    network, samples = seeded(Residual)
    module = converted(network, samples)
    return network, module, samples, saved(module, samples, tmp_path_factory.mktemp("residual") / "int8.pt2")


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (Residual, {"is_per_channel": True}),
        (Residual, {"is_per_channel": True, "fold_quantize": False}),
        (Attention, {}),
        (Attention, {"is_per_channel": True, "is_dynamic": True}),
    ],
)
def test_outputs_equal_torchs(tmp_path, kind, config):
    network, samples = seeded(kind)
    module = converted(network, samples, **config)
    path = saved(module, samples, tmp_path / "int8.pt2")
    graph = formats.read(path)
    assert not graph.unread and "tanh" not in {layer.kind for layer in graph.layers}
    np.testing.assert_array_equal(run(path, samples), run_in_torch(module, samples))


def test_torchaos_groups_and_tokens_equal_torchs(tmp_path):
    network, samples = seeded(Attention)
    groups = quantization.PerGroup(16)
    config = quantization.Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=groups)
    quantization.quantize_(network, config)
    path = saved(unwrap_tensor_subclass(network), samples, tmp_path / "int4.pt2")
    quantizer = formats.read(path).quantized["mix.weight"].quantizer
    assert (quantizer.type_name, quantizer.block_size) == ("int4", 16)
    np.testing.assert_array_equal(run(path, samples), run_in_torch(network, samples))
    inspection = qinspect.inspect(path, inputs=samples.numpy())
    seen = []
    network.head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach()))
    network(samples)
    tokens = [1, 1, 32]
    scale, zero_point = quantization.choose_qparams_affine(
        seen[0], quantization.MappingType.ASYMMETRIC, tokens, torch.int8
    )
    codes = quantization.quantize_affine(seen[0], tokens, scale, zero_point, torch.int8)
    expected = sqnr_db(seen, [quantization.dequantize_affine(codes, tokens, scale, zero_point, torch.int8)])
    assert next(t.local.sqnr_db for t in inspection.tensors if t.name == "norm") == pytest.approx(expected, abs=0.05)
    assert not inspection.findings


def test_a_live_modules_figures_equal_torchs(residual):
    network, module, samples, path = residual
    loader = DataLoader(TensorDataset(samples), batch_size=8)
    inspection = qinspect.inspect(module, network, loader, rank=True)
    assert inspection.passed and inspection.model == "model.pt2" and not inspection.coverage.unmatched
    assert ".qinspect-" not in repr(inspection) and not inspection.provenance.files
    assert next_command(inspection).purpose.endswith("once torch.export.save has written model.pt2 and reference.pt2")
    tensors = sorted(inspection.tensors, key=lambda each: each.depth)
    figures = [(each.local.sqnr_db, each.accumulated.sqnr_db) for each in tensors if each.role == "activation"]
    modules = torch.export.load(path).module(), exported(network, samples).module()
    np.testing.assert_allclose(figures, activation_figures(*modules, [(samples,)]), atol=0.05)
    expected = sqnr_db([network(samples)["scores"].detach()], [module(samples)["scores"].detach()])
    assert (inspection.outputs[0].name, inspection.outputs[0].sqnr_db) == ("scores", pytest.approx(expected, abs=0.05))
    assert all(each.impact is not None for each in tensors)


def test_with_every_quantizer_off_it_is_the_float_network(residual):
    network, _, samples, path = residual
    graph = formats.read(path)
    engine = engine_for(graph)
    session = engine.open_switched(dict.fromkeys(engine.switchable), (), ONE_THREAD)
    off = {switch_key(name): t.original.load() if t.is_constant else np.False_ for name, t in graph.quantized.items()}
    got = session.run({"x": samples.numpy(), **off})["scores"]
    np.testing.assert_allclose(got, run_in_torch(network, samples), atol=1e-5)


def test_torch_loads_an_edited_copy(residual, tmp_path):
    _, module, samples, path = residual
    graph = formats.read(path)
    weights = graph.quantized["conv.weight"].original.load()
    by_channel = Affine(NUMBER_TYPES["int8"], np.abs(weights).max((1, 2, 3)) / 127, np.zeros(8, np.int8), 0)
    old = graph.quantized["conv"].quantizer
    wide = replace(old, dtype=NUMBER_TYPES["int16"], scale=old.scale / 256, zero_point=old.zero_point * 256)
    edits = [
        Edit("conv.weight", by_channel, weights),
        Edit("conv", wide, clamp=(-100, np.inf)),
        Edit("stem.2", None),
        Edit("head.weight", None, graph.quantized["head.weight"].original.load()),
    ]
    formats.write(graph, edits, copy := tmp_path / "copy.pt2")
    edited = formats.read(copy).quantized
    assert set(edited) == set(graph.quantized) - {"stem.2", "head.weight"}
    assert (edited["conv"].quantizer.type_name, edited["conv.weight"].quantizer.axis) == ("int16", 0)
    np.testing.assert_array_equal(run(copy, samples), run_in_torch(torch.export.load(copy).module(), samples))
    np.testing.assert_allclose(run(copy, samples), run_in_torch(module, samples), atol=0.05)
    advice = formats.advice(graph, edits)
    assert advice["modules_to_skip"] == ["stem.0", "conv", "head"] and advice["modules_per_channel"] == ["conv"]


def test_a_planted_range_is_named_and_advised_on(residual, tmp_path):
    network, _, samples, path = residual
    graph = formats.read(path)
    old = graph.quantized["conv"].quantizer
    formats.write(graph, [Edit("conv", replace(old, scale=old.scale / 20))], broken := tmp_path / "broken.pt2")
    with pytest.raises(AssertionError, match="conv"):
        assert_passes(
            broken, reference=saved(network, samples, tmp_path / "f.pt2"), inputs=samples.numpy(), strict=True
        )
    repair = qinspect.fix(broken, None, tmp_path / "f.pt2", samples.numpy(), advice=tmp_path / "advice.json")
    assert repair.passed and "conv" in json.loads((tmp_path / "advice.json").read_text())["ranges"]
    assert {file.name for file in tmp_path.iterdir()} == {"broken.pt2", "f.pt2", "advice.json"}


@pytest.mark.parametrize("target", ["aten.from_file.default", "aten.relu.__class__", "mine.relu.default"])
def test_only_known_operators_run(tmp_path, target):
    program, _ = convolution()
    program.call(target, (1,), input="x")
    with pytest.raises(RunError, match="not an operator that it knows"):
        engine_for(formats.read(program.save(tmp_path / "model.pt2"))).open((), ONE_THREAD)


def test_a_power_of_an_open_size_is_a_size(tmp_path):
    class Squared(torch.nn.Module):
        def forward(self, x):
            return x.new_ones(x.shape[0] ** 2) * x.sum()

    samples = torch.arange(6.0).reshape(3, 2)
    assert run(saved(Squared(), samples, tmp_path / "float.pt2"), samples).tolist() == [15] * 9


def test_a_network_in_training_mode_is_refused(tmp_path):
    network, samples = seeded(Residual)
    with pytest.raises(RunError, match="training mode"):
        run(saved(network.train(), samples, tmp_path / "float.pt2"), samples)


def test_objects_that_cannot_be_inspected_are_refused(residual):
    network, _, samples, _ = residual
    with pytest.raises(QinspectError, match="inputs are unknown"):
        qinspect.inspect(network)
    with pytest.raises(QinspectError, match=r"^model\.pt2: nothing in it is quantized"):
        qinspect.inspect(exported(network, samples))
    with pytest.raises(QinspectError, match="not a dict"):
        qinspect.inspect(dict(network.state_dict()))
