"""attention:fused, pass:decode and part:model: their names and work, and what --model makes of them."""

import re

import pytest
from conftest import QUICK
from test_models import TINY, describe, write

GEMMA = TINY | {"model_type": "gemma2", "head_dim": 16, "sliding_window": 8}
DEEPSEEK = TINY | {"model_type": "deepseek_v3", "moe_intermediate_size": 8, "n_routed_experts": 16}


def cases_of(bench, model, keys):
    return describe(bench, model, f"--case=Layer/{keys}")["cases"]


def attention_of(bench, model, keys=""):
    return cases_of(bench, model, f"part:MHA_attention/attention:fused/{keys}")[0]["steps"][0]


def test_the_fused_parts_replace_the_core(bench):
    parts = [re.search(r"part:(\w+)", case["name"])[1] for case in cases_of(bench, "gpt2", "attention:fused")]
    assert " ".join(parts) == (
        "MHA_norm MHA_qkv MHA_rotary MHA_attention MHA_proj MHA_residual FFN_norm FFN_up FFN_act FFN_down FFN_residual "
        "logits MHA FFN all"
    )


def test_a_decode_step_has_one_token_over_its_cache(bench, tmp_path):
    (case,) = cases_of(bench, "llama3-70b", "part:MHA/batch:3/seq:4K/pass:decode/tp:8")
    assert (
        case["name"] == "Layer/model:llama3-70b/part:MHA/batch:3/seq:4096/attention:fused/pass:decode/dtype:fp32/tp:8"
    )
    assert "Gemm/m:3/n:1280/k:8192/layout:mk_nk/dtype:fp32" in case["steps"]
    assert "Attention/batch:3/heads:8/kv_heads:1/seq:1/head_dim:128/kv_seq:4097/page:16/dtype:fp32" in case["steps"]
    deepseek = write(tmp_path, {"model_type": "deepseek_v3"})
    assert "heads:16/kv_heads:16/seq:128/head_dim:192/v_dim:128/" in attention_of(bench, deepseek, "tp:8")
    assert "kv_heads:1/seq:1/head_dim:576/kv_seq:129/v_dim:512/" in attention_of(bench, deepseek, "pass:decode")
    assert "/kv_seq:8/" in attention_of(bench, write(tmp_path, GEMMA), "pass:decode")


@pytest.mark.parametrize(
    ("fields", "window", "windowed"),
    [
        ({"model_type": "mistral"}, 4096, 12),
        ({"model_type": "mistral", "sliding_window": None}, 0, 0),
        ({"model_type": "llama", "sliding_window": 9}, 0, 0),
        ({"model_type": "qwen2", "sliding_window": 9}, 0, 0),
        ({"model_type": "qwen3", "sliding_window": 9, "use_sliding_window": True, "max_window_layers": 8}, 9, 4),
        ({"model_type": "gemma2"}, 4096, 6),
        ({"model_type": "gemma3_text", "sliding_window": 512}, 512, 10),
        ({"model_type": "gpt_oss", "layer_types": ["full_attention"] * 11 + ["sliding_attention"]}, 128, 1),
    ],
)
def test_each_layer_has_its_own_window(bench, tmp_path, fields, window, windowed):
    path = write(tmp_path, TINY | {"num_hidden_layers": 12} | fields)
    (case,) = cases_of(bench, path, "part:model/attention:fused/seq:8K")
    assert re.findall(r"window:(\d+)", " ".join(case["steps"])) == [str(window)] * windowed
    assert ("window" in attention_of(bench, path, "seq:8K")) == (windowed > 6)


@pytest.mark.parametrize(
    ("fields", "rotated"),
    [
        ({"model_type": "gpt2"}, 0),
        ({"model_type": "gpt_neox"}, 4),
        ({"model_type": "falcon", "alibi": True}, 0),
        ({"model_type": "phi3", "rope_parameters": {"partial_rotary_factor": 0.75}}, 12),
        ({}, 16),
    ],
)
def test_a_share_of_each_head_is_rotated(bench, tmp_path, fields, rotated):
    (case,) = cases_of(bench, write(tmp_path, TINY | fields), "part:MHA_rotary/attention:fused")
    assert re.findall(r"Rotary\S*head_dim:(\d+)", " ".join(case["steps"])) == [str(rotated)] * (2 if rotated else 0)


def test_configs_whose_fused_work_differs_get_other_names_only_there(bench, tmp_path):
    changes = [{}, {"sliding_window": 9}, {"attn_logit_softcapping": None}, {"query_pre_attn_scalar": 3}]
    changes += [{"attention_bias": True}, {"model_type": "gemma3_text"}, {"tie_word_embeddings": False}]
    first, *others = (write(tmp_path / str(i), GEMMA | change) for i, change in enumerate(changes))

    def names(keys):
        flags = [f"--model={path}" for path in others]
        return [case["name"] for case in describe(bench, first, *flags, f"--case=Layer/{keys}")["cases"]]

    assert len(names("part:all")) == 1
    assert len(names("part:model")) == len(changes)
    fused = names("part:all/pass:decode")
    assert len(fused) == len(changes)
    assert names(fused[3].removeprefix("Layer/")) == [fused[3]]
    assert bench(f"--model={first}", f"--case={fused[3]}").status == 2


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("attention:unfused/pass:decode", "pass:decode needs attention:fused"),
        ("layer:windowed", "llama3-8b has no layer:windowed; its layers are full"),
        ("part:model/layers:1K", "part:model takes at most 256 layers"),
        ("pass:decode/batch:3/comm:fused/tp:2", "the 3 tokens that a step decodes; the nearest that work: batch:2"),
    ],
)
def test_bad_keys_are_refused(bench, keys, cause):
    run = bench(f"--case=Layer/model:llama3-8b/{keys}", "--describe")
    assert run.status == 2
    assert cause in run.err


@pytest.mark.parametrize(("model", "parameters"), [("llama3-8b", 8_030_261_248), ("mixtral-8x7b", 46_702_792_704)])
def test_a_whole_model_needs_its_weights_and_its_cache(bench, model, parameters):
    (case,) = cases_of(bench, model, "part:model/pass:decode/seq:32767/dtype:bf16")
    cache = 32768 * 32 * 2 * 8 * 128
    assert case["peak_memory_bytes"] == pytest.approx(2 * (parameters + cache), rel=1e-3)


def test_a_whole_model_has_its_counters(bench, tmp_path):
    path = write(tmp_path, TINY)
    keys = "part:model/attention:fused/batch:2/seq:16"
    (row,) = bench.json(f"--model={path}", f"--case=Layer/{keys}", "--peak_tflops=0.5").rows
    seconds = row["real_time"] / 1e6
    weights = 3 * 64 * (64 + 32 + 32 + 64 + 3 * 96) + 64 * 101
    flops = 2 * 32 * weights + 3 * 4 * 64 * 2 * (16 * 17 // 2)
    assert row["tokens/s"] == pytest.approx(32 / seconds)
    assert row["mfu_pct"] == pytest.approx(100 * flops / seconds / 0.5e12)
    assert row["peak_memory_bytes"] == cases_of(bench, path, keys)[0]["peak_memory_bytes"]
    assert "mfu_pct" not in bench.json(f"--model={path}", f"--case=Layer/{keys}").rows[0]
    assert "'-1' is not a number" in bench("--peak_tflops=-1").err


def test_the_report_leads_with_the_whole_model(bench, tmp_path):
    run = bench.json(f"--model={write(tmp_path, GEMMA)}")
    assert run.status == 0

    def seconds(part, batch, decodes, layer=""):
        keys = f"part:{part}/batch:{batch}/seq:128/attention:fused{'/pass:decode' * decodes}{layer}/dtype"
        (row,) = (row for row in run.rows if keys in row["name"])
        return row["real_time"] / 1e6

    report = run.err[: run.err.index("Sum of the parts")]
    for name, batch, tokens in ("Prefill", 1, 128), ("Decode", 1, 1), ("Decode", 64, 64):
        shape = batch, name == "Decode"
        total = 2 * seconds("all", *shape) + seconds("all", *shape, "/layer:full") + seconds("logits", batch, True)
        rate = re.search(rf"{name}, batch {batch} +\S+ \S+ +(\S+)", report)[1]
        assert float(rate) == pytest.approx(tokens / total, rel=0.005)
    # Two layers have one page for their window, and one has nine; a token has 2 x 2 x 16 values.
    assert f"Cache: {11 * 16 * 64 * 4 / 1000:.1f} kB for each sequence" in report
    assert "FlashAttention" not in run.err


def test_the_largest_batch_fills_the_free_memory(bench):
    keys = "Layer/part:all,logits/pass:decode/seq:4095/hidden:64/heads:4/vocab:101"
    report = " ".join(bench("--model=gpt2", f"--case={keys}", "--benchmark_min_time=3x").out.split())
    batch, free = re.search(r"Largest batch: (\d+);.* of the (\S+) GB free", report).groups()
    assert int(batch) * 4096 * 12 * 2 * 64 * 4 == pytest.approx(float(free) * 1e9, rel=0.02)
    assert re.search(r"Decode, batch 1 .*% memory: cache", report)
    huge = bench("--model=gpt3-175b", "--case=Layer/part:all/pass:decode/hidden:96/ffn:8/vocab:64G", *QUICK).out
    assert "Largest batch: none; the weights alone need more" in huge
    assert "needs part:logits of pass:decode" in huge


def test_latent_attention_runs_fused(bench, tmp_path):
    path = write(tmp_path, DEEPSEEK | {"first_k_dense_replace": 1})
    run = bench.json(f"--model={path}", "--case=Layer/part:all,logits/seq:4/layer:full,dense/pass:forward,decode")
    assert [row["verified"] for row in run.rows] == [1] * 6
    assert len(re.findall(r"(?:Prefill|Decode), batch 1 +\d", run.err)) == 2
