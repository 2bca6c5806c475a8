"""ResNet-18 in PT2E, and PyTorch's numeric debugger, each as a process: python -m benchmarks.torch_models JOB FOLDER"""

import re
import sys
import time
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torchao.quantization import pt2e
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from transformers import ResNetConfig, ResNetForImageClassification

from benchmarks.models import corpus_photos, photo_crops

_RENAMINGS = (
    (r"^conv1", "resnet.embedder.embedder.convolution"),
    (r"^bn1", "resnet.embedder.embedder.normalization"),
    (r"^fc", "classifier.1"),
    (r"^layer(\d)", lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers"),
    (r"\.conv(\d)", lambda found: f".layer.{int(found[1]) - 1}.convolution"),
    (r"\.bn(\d)", lambda found: f".layer.{int(found[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
)
"""From timm's names to those of Transformers."""
_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_STD = (58.395, 57.12, 57.375)
_IMAGES = 16


def resnet18() -> torch.nn.Module:
    config = ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=1000)
    model = ResNetForImageClassification(config)
    state = {}
    for name, values in load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")).items():
        for pattern, new in _RENAMINGS:
            name = re.sub(pattern, new, name)
        state[name] = values
    model.load_state_dict(state)
    return model.eval()


def images() -> torch.Tensor:
    """Those to calibrate on, and then as many to measure on."""
    pixels = (photo_crops(corpus_photos(), 2 * _IMAGES, 224) - _IMAGENET_MEAN) / _IMAGENET_STD
    return torch.from_numpy(np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32))


@torch.no_grad()
def converted(program: torch.export.ExportedProgram, calibration: torch.Tensor) -> torch.fx.GraphModule:
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=True))
    prepared = prepare_pt2e(program.module(), quantizer)
    for image in calibration.split(1):
        prepared(image)
    return convert_pt2e(prepared)


def save(folder: Path) -> None:
    calibration, inputs = images().chunk(2)
    example = (inputs[:1].clone(),)
    program = torch.export.export(resnet18(), example)
    torch.export.save(program, folder / "float.pt2")
    torch.export.save(torch.export.export(converted(program, calibration), example), folder / "int8.pt2")
    np.save(folder / "inputs.npy", inputs.numpy())


@torch.no_grad()
def debugger(folder: Path) -> None:
    """Write the CPU seconds of the debugger alone. It pairs nodes by their history, so it cannot start from files."""
    calibration, inputs = images().chunk(2)
    program = torch.export.export(resnet18(), (inputs[:1],))
    modules = program.module(), converted(program, calibration)
    start = time.process_time()
    logged = [pt2e.prepare_for_propagation_comparison(module) for module in modules]
    for module in logged:
        for image in inputs.split(1):
            module(image)
    summaries = pt2e.compare_results(*map(pt2e.extract_results_from_loggers, logged))
    figures = [result.sqnr for summary in summaries.values() for result in summary.results]
    assert figures
    (folder / "debugger-seconds.txt").write_text(str(time.process_time() - start))


if __name__ == "__main__":
    {"save": save, "debugger": debugger}[sys.argv[1]](Path(sys.argv[2]))
