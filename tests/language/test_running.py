"""The figures of a run on text, against plain torch on the whole logits."""

import gguf
import numpy as np
import pytest
import torch
from msgspec import structs

import qinspect
from qinspect import formats, rules
from qinspect.analysis.measure.language import chunks as chunking
from qinspect.analysis.measure.language.running import measure_text
from qinspect.engines.language.network import Network
from qinspect.errors import FileError, RunError
from qinspect.inputs.text import open_text
from qinspect.model import judge
from qinspect.model.request import Thresholds
from qinspect.report.content.verdict import verdict
from qinspect.report.document import load_report
from qinspect.report.export import SUFFIXES, write_report
from tests.language import models

SCORED = slice(models.CONTEXT // 2, models.CONTEXT - 1)


def in_q4_0(model):
    kind = gguf.GGMLQuantizationType.Q4_0
    for weight in model.parameters():
        if weight.ndim == 2:
            weight.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind)))
    return model


def run(model, reference, text_file, count=3):
    networks = [None if path is None else Network(formats.read(path)) for path in (model, reference)]
    *_, last = measure_text(*networks, chunking.cut_into_chunks(open_text(text_file, count), networks[:1]))
    return last


def findings(path, measurements):
    graph = formats.read(path)
    found = rules.review(graph, "checkpoint", rules.check_file(graph, "checkpoint"), measurements, Thresholds())
    return {finding.rule: finding for finding in found}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    model = models.model_of("llama")
    return models.save_gguf(model, folder / "q4.gguf", type_name="Q4_0"), models.save_safetensors(
        model, folder / "float"
    )


@pytest.mark.parametrize("group_tokens", [64, 2048])
def test_the_figures(files, text_file, group_tokens, monkeypatch):
    monkeypatch.setattr(chunking, "_GROUP_TOKENS", group_tokens)
    measured = run(*files, text_file)
    tokens = models.tokens(3)
    theirs, ours = (
        model(tokens, output_hidden_states=True)
        for model in (models.model_of("llama"), in_q4_0(models.model_of("llama")))
    )
    p, q = (each.logits[:, SCORED].log_softmax(-1) for each in (theirs, ours))
    kl = (p.exp() * (p - q)).sum(-1)
    actual = tokens[:, SCORED.start + 1 :, None]
    (output,) = measured.outputs
    assert (output.name, output.kind, output.samples, output.rows) == ("logits", "tokens", 3, kl.numel())
    assert output.kl == pytest.approx(kl.mean().item(), rel=1e-3)
    assert output.top1_agreement == pytest.approx((p.argmax(-1) == q.argmax(-1)).float().mean().item())
    assert output.perplexity == pytest.approx((-q.gather(-1, actual).mean()).exp().item(), rel=1e-4)
    assert output.reference_perplexity == pytest.approx((-p.gather(-1, actual).mean()).exp().item(), rel=1e-4)

    changed = measured.text.changed_tokens
    assert [each.kl for each in changed] == pytest.approx(kl.flatten().topk(20).values.tolist(), rel=1e-2)
    chunk, row = divmod(int(kl.argmax()), kl.shape[1])
    assert (changed[0].chunk, changed[0].position) == (chunk, SCORED.start + row + 1)
    assert changed[0].context + changed[0].actual.token in models.TEXT
    assert changed[0].reference_choice.reference_probability == pytest.approx(
        p[chunk, row].max().exp().item(), rel=1e-3
    )

    stream, expected = ours.hidden_states[1], theirs.hidden_states[1]
    sqnr_db = 20 * (expected[:, SCORED].norm() / (stream - expected)[:, SCORED].norm()).log10()
    assert measured.text.blocks[0].accumulated.sqnr_db == pytest.approx(sqnr_db.item(), abs=0.7)
    assert measured.text.blocks[0].peak == pytest.approx(stream.abs().max().item(), rel=1e-4)


def damaged(tmp_path, name, change, type_name="Q8_0"):
    model = models.model_of("llama")
    arrays = models.gguf_arrays(model, "llama")
    change(arrays[name])
    return models.save_gguf(model, tmp_path / "damaged.gguf", type_name=type_name, arrays=arrays)


def test_an_outlier_channel(tmp_path, text_file):
    path = damaged(tmp_path, "blk.1.ffn_down.weight", lambda weight: np.multiply(weight[7], 100, out=weight[7]))
    first, second = run(path, None, text_file).text.blocks
    assert (first.outliers, second.outlier_count, second.outliers[0].channel) == ((), 1, 7)


def test_the_first_layer_that_gives_nan(tmp_path, text_file):
    path = damaged(tmp_path, "blk.1.attn_norm.weight", lambda weight: weight.put(3, np.nan))
    measured = run(path, None, text_file)
    assert measured.text.non_finite.layer == "model.layers.1.input_layernorm"
    assert findings(path, measured)["non-finite-layer"].tensors == ("blk.1.attn_norm.weight",)
    with pytest.raises(RunError, match="the reference itself gives NaN"):
        run(path, path, text_file)


def test_the_first_layer_that_float16_cannot_hold(files, tmp_path, text_file):
    path = damaged(tmp_path, "blk.0.ffn_down.weight", lambda weight: np.multiply(weight, 1e5, out=weight))
    found = findings(path, run(path, None, text_file))
    assert (found["float16-overflow"].severity, found["float16-overflow"].tensors) == (
        "note",
        ("blk.0.ffn_down.weight",),
    )
    assert "non-finite-layer" not in found
    assert "float16-overflow" not in findings(files[0], run(*files, text_file))


@pytest.mark.parametrize(("dtype", "severity"), [(torch.float16, "warning"), (torch.bfloat16, "note")])
def test_overflow_is_a_warning_where_the_config_asks_for_float16(dtype, severity, tmp_path, text_file):
    model = models.model_of("llama")
    model.model.layers[0].mlp.down_proj.weight *= 1e5
    folder = models.save_safetensors(model.to(dtype), tmp_path)
    assert findings(folder, run(folder, None, text_file))["float16-overflow"].severity == severity


def test_a_rotated_stream_has_no_error(files, tmp_path, text_file):
    model = models.model_of("llama")
    order = torch.randperm(64)
    for name, weight in model.named_parameters():
        weight.copy_(weight[order] if name.endswith(("o_proj.weight", "down_proj.weight")) else weight[..., order])
    measured = run(models.save_safetensors(model, tmp_path), files[1], text_file)
    assert measured.outputs[0].kl < 1e-6
    assert [block.accumulated for block in measured.text.blocks] == [None, None]


def test_a_model_no_better_than_chance(files, tmp_path, text_file):
    assert findings(files[0], run(files[0], None, text_file))["perplexity-at-chance"].severity == "warning"
    loud = damaged(tmp_path, "output_norm.weight", lambda weight: weight.fill(20))
    assert findings(loud, run(loud, None, text_file))["perplexity-at-chance"].severity == "error"
    model = models.model_of("llama").requires_grad_(True)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(3):
        model(models.tokens(3), labels=models.tokens(3)).loss.backward()
        optimizer.step()
    trained = models.save_gguf(model.requires_grad_(False), tmp_path / "trained.gguf", type_name="Q8_0")
    assert findings(trained, run(trained, None, text_file)) == {}


def test_a_model_that_counting_beats(files, text_file):
    measured = run(files[0], None, text_file)
    chances = []
    for chunk in models.tokens(3).tolist():
        for at in range(SCORED.start + 1, models.CONTEXT):
            kinds = len(set(chunk[:at]))
            chances.append((chunk[:at].count(chunk[at]) + kinds / measured.text.vocabulary) / (at + kinds))
    assert measured.text.counting_perplexity == pytest.approx(np.exp(-np.log(chances).mean()))
    for perplexity, counting, expected in [(4652, 1500, ["warning"]), (900, 1500, []), (3, 2, [])]:
        text = structs.replace(measured.text, perplexity=perplexity, counting_perplexity=counting, vocabulary=49152)
        assert [each.severity for each in findings(files[0], structs.replace(measured, text=text)).values()] == expected


def test_an_offset_of_whole_rows_is_no_error(tmp_path, text_file):
    model = models.model_of("llama")
    reference = models.save_safetensors(model, tmp_path / "float")
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight + 1, requires_grad=False)
    model.config.tie_word_embeddings = False
    (output,) = run(models.save_safetensors(model, tmp_path / "moved"), reference, text_file).outputs
    assert output.sqnr_db > 60
    assert judge.grade(structs.replace(output, sqnr_db=6, kl=0.09)) == "close"
    assert judge.describe(output).endswith("over 3 chunks")


def test_both_formats_give_the_same_tokens(files, text_file, monkeypatch):
    monkeypatch.setattr(chunking, "_PASSAGE_CHARACTERS", 50)
    for path in files:
        chunks = chunking.cut_into_chunks(open_text(text_file), [Network(formats.read(path))])
        assert len(chunks) == len(models.tokenizer().encode(models.TEXT).ids) // models.CONTEXT
        assert torch.equal(chunks.tokens, models.tokens(len(chunks)))


def add_sentencepiece(writer):
    pieces = ["▁", "t", "h", "e", "c", "a", "▁t", "he", "▁the", "at", "▁c", "ca"]
    words = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    words += [f"unused{number}" for number in range(len(words), models.SIZES["vocab_size"])]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(words)
    writer.add_token_scores([-float(number) for number in range(len(words))])
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * (len(words) - 259))
    writer.add_bos_token_id(1)


def test_a_sentencepiece_vocabulary_starts_each_chunk_with_bos(tmp_path):
    path = models.save_gguf(models.model_of("llama"), tmp_path / "m.gguf", vocabulary=add_sentencepiece)
    (tmp_path / "text.txt").write_text("the cat  é\n<s>" * 20, encoding="utf-8")
    tokens = chunking.cut_into_chunks(open_text(tmp_path / "text.txt"), [Network(formats.read(path))]).tokens
    assert tokens[0, :14].tolist() == [
        1,
        267,
        269,
        268,
        259,
        259,
        198,
        172,
        13,
        63,
        118,
        65,
        260,
        266,
    ]  # llama-tokenize's
    assert (tokens[:, 0] == 1).all() and (tokens[:, 1:] != 1).all()


def test_short_text(files, tmp_path):
    (tmp_path / "short.txt").write_text(models.tokenizer().decode(models.tokens(1)[0, :-1].tolist()))
    assert run(*files, tmp_path / "short.txt").samples == 1
    (tmp_path / "short.txt").write_text(models.TEXT[:40])
    with pytest.raises(FileError, match="it makes only"):
        run(*files, tmp_path / "short.txt")


def test_an_inspection_with_a_ranking(files, text_file, tmp_path):
    inspection = qinspect.inspect(*files, text_file, max_samples=3, rank=True)
    assert inspection.coverage.failure is None
    assert inspection.outputs[0].kl == pytest.approx(run(*files, text_file).outputs[0].kl, rel=1e-3)
    impacts = [tensor.impact for tensor in inspection.tensors]
    assert sum(impacts) == pytest.approx(1) and impacts == sorted(impacts, reverse=True)
    assert "perplexity" in verdict(inspection) and str(text_file) in inspection.provenance.files
    for suffix in SUFFIXES:
        write_report(inspection, tmp_path / f"report{suffix}")
    assert load_report(tmp_path / "report.json").text == inspection.text


def test_an_unknown_architecture_keeps_its_weight_figures(text_file, tmp_path):
    model = models.model_of("llama")
    arrays = models.gguf_arrays(model, "llama")
    paths = (
        models.save_gguf(model, tmp_path / f"{kind}.gguf", "newnet", kind, arrays=arrays) for kind in ("Q8_0", "F32")
    )
    inspection = qinspect.inspect(*paths, text_file)
    assert "the architecture 'newnet'" in inspection.coverage.failure
    assert all(tensor.local.sqnr_db > 40 for tensor in inspection.tensors) and not inspection.passed
