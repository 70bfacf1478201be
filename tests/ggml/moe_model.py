"""A small random MoE model with a real model's vocabulary, and a LoRA adapter for it."""

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType
HIDDEN, INNER, EXPERTS, LAYERS, HEADS, KV_HEADS = 256, 128, 4, 2, 4, 2
KV_WIDTH = HIDDEN // HEADS * KV_HEADS


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_model(path, vocabulary_from, down_type=Type.MXFP4, tensors_per_file=0):
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=tensors_per_file)
    source = gguf.GGUFReader(vocabulary_from)
    for name, field in source.fields.items():
        if name.startswith("tokenizer."):
            item_type = field.types[-1] if len(field.types) > 1 else None
            writer.add_key_value(name, field.contents(), field.types[0], item_type)
    words = len(source.fields["tokenizer.ggml.tokens"].data)
    writer.add_block_count(LAYERS)
    writer.add_context_length(1024)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(EXPERTS)  # so that no rounding can change the routing

    def add(name, kind, *shape):
        values = rng.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)

    def add_norm(name):
        writer.add_tensor(f"{name}.weight", np.ones(HIDDEN, np.float32))

    add("token_embd", Type.Q8_0, words, HIDDEN)
    add("output", Type.Q8_0, words, HIDDEN)
    add_norm("output_norm")
    for layer in range(LAYERS):
        block = f"blk.{layer}."
        add_norm(block + "attn_norm")
        add_norm(block + "ffn_norm")
        add(block + "attn_q", Type.Q8_0, HIDDEN, HIDDEN)
        add(block + "attn_k", Type.F16, KV_WIDTH, HIDDEN)
        add(block + "attn_v", Type.BF16, KV_WIDTH, HIDDEN)
        add(block + "attn_output", Type.Q8_0, HIDDEN, HIDDEN)
        add(block + "ffn_gate_inp", Type.F32, EXPERTS, HIDDEN)
        add(block + "ffn_gate_exps", Type.MXFP4, EXPERTS, INNER, HIDDEN)
        add(block + "ffn_up_exps", Type.MXFP4, EXPERTS, INNER, HIDDEN)
        add(block + "ffn_down_exps", down_type, EXPERTS, HIDDEN, INNER)
    _finish(writer)
    return sorted(path.parent.glob(path.stem + "*.gguf"))[0]


def write_adapter(path, rank=8):
    rng = np.random.default_rng(1)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", rank)
    for name, groups, n in (("blk.0.attn_q", (), HIDDEN), ("blk.1.ffn_up_exps", (EXPERTS,), INNER)):
        for part, shape in (("a", (rank, HIDDEN)), ("b", (n, rank))):
            values = rng.standard_normal((*groups, *shape)) / shape[-1] ** 0.5
            writer.add_tensor(f"{name}.weight.lora_{part}", values.astype(np.float16))
    _finish(writer)
    return path
