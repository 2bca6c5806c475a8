"""Damaged files give a result or a FileError. QINSPECT_MUTATIONS sets how many are tried for each format."""

import json
import os
import random
import re
import shutil

import numpy as np
import pytest

from qinspect.errors import FileError
from tests.checkpoints.helpers import EXPERTS, FIXTURES, GGUF, K_PROJ, QUANTIZED, findings, measured
from tests.checkpoints.test_gguf import q2_0_file

COUNT = int(os.environ.get("QINSPECT_MUTATIONS", 120))
FAMILIES = [
    ("ct", "float"),
    ("gptq", "awq", "fp8", "mlx"),
    "bnb",
    "modelopt",
    "experts",
    "autoround",
    "torchao",
    "hqq",
    "quanto",
]
"""How the names of the fixtures start."""
ODD_VALUES = (
    0,
    -1,
    1,
    2,
    3,
    7,
    33,
    2**31,
    10**30,
    0.5,
    float("nan"),
    "",
    "x",
    "re:(",
    None,
    True,
    [],
    [0, 0],
    {},
    {"a": 1},
)


def mutate_bytes(data, header, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 8))):
        at = rng.randrange(header if rng.random() < 0.7 else len(data))
        data[at : at + 1] = rng.choice((b"\0", b"\1", b"\xff", b"\x7f", rng.randbytes(1)))
    return data[: rng.randrange(len(data))] if rng.random() < 0.1 else data


def mutate_tree(tree, rng):
    while True:
        key = rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
        if not (tree[key] and isinstance(tree[key], dict | list)) or rng.random() < 0.15:
            break
        tree = tree[key]
    if rng.random() < 0.3:
        del tree[key]
    else:
        tree[key] = rng.choice(ODD_VALUES)


def mutate_entry(header, rng):
    """Changes that keep the file valid, so that they reach the schemes."""
    name, other = rng.sample(sorted(header.keys() - {"__metadata__"}), 2)
    entry, choice = header[name], rng.randrange(5)
    if choice == 0:
        header[name] = header[other]
    elif choice == 1:
        entry["shape"] = rng.choice(([1, *entry["shape"]], [*entry["shape"], 1], entry["shape"][::-1]))
    elif choice == 2:
        alike = (
            ("U8", "I8", "F8_E5M2", "F8_E8M0", "BOOL"),
            ("F16", "BF16", "I16"),
            ("I32", "U32", "F32"),
            ("I64", "F64"),
        )
        bits = re.search(r"\d+", entry["dtype"])[0]
        entry["dtype"] = rng.choice(alike[("8", "16", "32", "64").index(bits)])
    elif choice == 3:
        entry |= {"shape": [0, *entry["shape"][1:]], "data_offsets": [0, 0]}
    else:
        mutate_tree(header, rng)


def mutate_description(header, rng):
    """Change what torchao's header says of a weight."""
    key = f"{K_PROJ}.weight"
    mutate_tree(description := json.loads(header["__metadata__"][key]), rng)
    header["__metadata__"][key] = json.dumps(description)


def survives(model, reference):
    try:
        findings(model)
        return bool(measured(model, reference))
    except FileError:
        return False


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_gguf(tmp_path):
    results = 0
    for seed in range(COUNT):
        rng = random.Random(seed)
        shutil.copytree(GGUF.parent, tmp_path, dirs_exist_ok=True)
        file = rng.choice(sorted(tmp_path.glob("*.gguf")))
        file.write_bytes(mutate_bytes(file.read_bytes(), 1300, rng))
        results += survives(file, GGUF) if seed % 4 else survives(GGUF, file)
    assert COUNT / 10 < results < COUNT


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_q2_0(tmp_path):
    sound = q2_0_file(tmp_path / "sound.gguf", np.random.default_rng(0).integers(0, 60, (64, 18), np.uint8))
    results = 0
    for seed in range(COUNT):
        (tmp_path / "m.gguf").write_bytes(mutate_bytes(sound.read_bytes(), 110, random.Random(seed)))
        results += survives(tmp_path / "m.gguf", sound)
    assert COUNT / 10 < results < COUNT


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_safetensors(family, tmp_path):
    results = 0
    count = COUNT if "QINSPECT_MUTATIONS" in os.environ else COUNT // 4
    for seed in range(count):
        rng = random.Random(seed)
        source = FIXTURES / rng.choice([name for name in (*QUANTIZED, *EXPERTS, "float") if name.startswith(family)])
        shutil.rmtree(tmp_path)
        shutil.copytree(source, tmp_path)
        data, config = (source / "model.safetensors").read_bytes(), json.loads((source / "config.json").read_text())
        start = 8 + int.from_bytes(data[:8], "little")
        if seed % 3 == 0:
            data = mutate_bytes(data, start, rng)
        elif seed % 6 == 1 and (side_files := sorted(tmp_path.glob("*quant*.json"))):
            mutate_tree(settings := json.loads(side_files[0].read_text()), rng)
            side_files[0].write_text(json.dumps(settings))
            config.pop("quantization_config", None)
        elif seed % 3 == 1 and family != "torchao":
            mutate_tree(config.get("quantization_config", config), rng)
        else:
            (mutate_description if seed % 3 == 1 else mutate_entry)(header := json.loads(data[8:start]), rng)
            text = json.dumps(header).encode()
            data = len(text).to_bytes(8, "little") + text + data[start:]
        (tmp_path / "model.safetensors").write_bytes(data)
        (tmp_path / "config.json").write_text(json.dumps(config))
        pair = (FIXTURES / "ct-int4", tmp_path) if source.name == "float" else (tmp_path, FIXTURES / "float")
        results += survives(*pair)
    assert count / 10 < results < count
