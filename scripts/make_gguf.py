"""Writes a SmolLM2 model as a GGUF file, so that llama.cpp's server can be tested with it."""

import json
import sys
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors import safe_open


def make_gguf(name, path):
    config, tokenizer = (
        json.loads(Path(hf_hub_download(name, file)).read_bytes())
        for file in ("config.json", "tokenizer.json")
    )
    writer = gguf.GGUFWriter(path, "llama", use_temp_file=True)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in vocabulary])
    writer.add_token_merges(
        [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    width = config["hidden_size"] // config["num_attention_heads"]
    with safe_open(hf_hub_download(name, "model.safetensors"), "pt") as tensors:
        for key in tensors.keys():  # noqa: SIM118 (it is not a dict)
            weight = tensors.get_tensor(key)
            if key.endswith(("q_proj.weight", "k_proj.weight")):
                # llama.cpp rotates neighbouring rows, where transformers pairs a head's two halves.
                weight = weight.unflatten(0, (-1, 2, width // 2)).transpose(1, 2).flatten(0, 2)
            weight = weight.half() if weight.ndim == 2 else weight.float()
            writer.add_tensor(names.get_name(key, try_suffixes=[".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    make_gguf(*sys.argv[1:])
