"""Small networks, quantized by PyTorch's own tools, and their figures from plain torch."""

import warnings
from collections import defaultdict

import torch
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config


class Residual(nn.Module):
    """It has batch normalizations to fold, and changes tensors in place, also through a view."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.conv = nn.Conv2d(8, 8, 3, padding=1)
        self.norm = nn.BatchNorm2d(8, eps=0.1)
        self.head = nn.Linear(8, 12)
        for norm in (self.stem[1], self.norm):
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                values.data.uniform_(0.3, 1.5)

    def forward(self, x):
        x = self.stem(x)
        y = self.norm(self.conv(x))
        y += x
        y = self.head(y.relu_().mean((2, 3))).tanh()
        y[:, :2] = 0.5
        return {"scores": y}


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 32)
        self.mix = nn.Linear(32, 96)
        self.norm = nn.LayerNorm(32)
        self.head = nn.Linear(32, 32)

    def forward(self, tokens):
        with torch.no_grad():
            positions = torch.arange(tokens.shape[1]).float().sin()[:, None]
        x = self.table(tokens) + positions
        heads = (each.reshape(x.shape[0], -1, 2, 16).transpose(1, 2) for each in self.mix(x).chunk(3, -1))
        y = nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        return self.head(self.norm(x + y))


def seeded(kind):
    """The network, and samples for it."""
    torch.manual_seed(0)
    return kind().eval(), torch.randn(24, 3, 8, 8) + 3 * torch.randn(
        24, 3, 1, 1
    ) if kind is Residual else torch.randint(50, (24, 6))


def exported(module, samples):
    return torch.export.export(module, (samples[:2],), dynamic_shapes=({0: torch.export.Dim.AUTO},))


def converted(module, samples, fold_quantize=True, adjust=lambda prepared: None, **config):
    with warnings.catch_warnings(action="ignore"):
        quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(**config))
        prepared = prepare_pt2e(exported(module, samples).module(), quantizer)
        adjust(prepared)
        prepared(samples)
        return convert_pt2e(prepared, fold_quantize=fold_quantize)


def saved(module, samples, path):
    torch.export.save(exported(module, samples), path)
    return path


def sqnr_db(signal, noisy):
    signal, noisy = (torch.cat([each.flatten() for each in side]).double() for side in (signal, noisy))
    return float(10 * torch.log10(signal.square().sum() / (signal - noisy).square().sum()))


class Recorder(torch.fx.Interpreter):
    def __init__(self, module, names):
        super().__init__(module)
        self.names, self.seen = names, defaultdict(list)

    def run_node(self, node):
        result = super().run_node(node)
        if node.name in self.names:
            self.seen[node.name].append(result.clone())
        return result


@torch.no_grad()
def activation_figures(model, reference, feeds):
    """Each quantized activation's own SQNR and that against the reference, in order, from two programs' modules."""
    rounded = {}
    for node in model.graph.nodes:
        if ".quantize_per" in str(node.target) and node.args[0].op != "get_attr":
            rounded.setdefault(node.args[0].name, next(iter(node.users)).name)
    twins = {}
    for node in reference.graph.nodes:
        after = [user for user in node.users if "batch_norm" in user.name]
        twins[node.name] = after[0].name if after else node.name
    ours = Recorder(model, {*rounded, *rounded.values()})
    theirs = Recorder(reference, {twins[name] for name in rounded})
    for feed in feeds:
        for recorder in (ours, theirs):
            recorder.run(*feed, enable_io_processing=False)
    return [
        (sqnr_db(ours.seen[before], ours.seen[after]), sqnr_db(theirs.seen[twins[before]], ours.seen[after]))
        for before, after in rounded.items()
    ]
