"""Convert one of two small models to a GGUF file, chat template included, with `gguf` and numpy alone.

python examples/make_gguf.py granite.gguf --model granite  # granite-4.0-350m, which is trained to call tools
python examples/make_gguf.py smol.gguf                     # SmolLM2-135M-Instruct, which the tests use
python examples/make_gguf.py smol.gguf --vocab-only        # enough for token ids and grammar checks

For any other model, use llama.cpp's `convert_hf_to_gguf.py`.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from huggingface_hub import hf_hub_download


class Model(NamedTuple):
    hub_id: str
    architecture: gguf.MODEL_ARCH
    pre_tokenizer: str
    weights: str
    """llama.cpp's name for the type that matrices are stored in."""

    def file(self, name):
        return Path(hf_hub_download(self.hub_id, name))

    def json(self, name):
        return json.loads(self.file(name).read_bytes())


MODELS = {
    "smol": Model("HuggingFaceTB/SmolLM2-135M-Instruct", gguf.MODEL_ARCH.LLAMA, "smollm", "F16"),
    "granite": Model("ibm-granite/granite-4.0-350m", gguf.MODEL_ARCH.GRANITE, "dbrx", "Q8_0"),
}


def make_gguf(path, vocab_only=False, model="smol"):
    """Write the model to `path`, and return that path."""
    model = MODELS[model]
    config = model.json("config.json")
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[model.architecture])
    add_architecture(writer, model, config)
    add_tokenizer(writer, model)
    if not vocab_only:
        add_weights(writer, model, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path)


def add_architecture(writer, model, config):
    writer.add_name(model.hub_id.partition("/")[2])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{model.weights}"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    if model.architecture == gguf.MODEL_ARCH.GRANITE:  # This is Llama with four scales.
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def add_tokenizer(writer, model):
    tokenizer, settings = model.json("tokenizer.json"), model.json("tokenizer_config.json")
    added = {token["content"]: token for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(model.pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([token_type(added.get(token)) for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_unk_token_id(ids[settings["unk_token"]])
    writer.add_pad_token_id(ids[settings["pad_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings.get("chat_template") or model.file("chat_template.jinja").read_text("utf-8"))


def token_type(added):
    if added is None:
        return gguf.TokenType.NORMAL
    is_control = added["special"] or added["content"].startswith("<|")
    return gguf.TokenType.CONTROL if is_control else gguf.TokenType.USER_DEFINED


def add_weights(writer, model, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in as_llama(read_weights(model.file("model.safetensors"))):
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows, where transformers pairs the two halves of a head.
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        is_norm = weights.ndim == 1
        kind = gguf.GGMLQuantizationType["F32" if is_norm else model.weights]
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), gguf.quantize(weights, kind), raw_dtype=kind)


def as_llama(tensors):
    """Granite has other names for a layer's feed-forward matrices, and keeps the first two as one."""
    for name, weights in tensors:
        if "shared_mlp.input_linear" in name:
            for part, half in zip(("gate_proj", "up_proj"), np.split(weights, 2), strict=True):
                yield name.replace("shared_mlp.input_linear", f"mlp.{part}"), half
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weights


def read_weights(path):
    """Each tensor of a safetensors file as float32. numpy has no bfloat16, which is the upper half of a float32."""
    data = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    index = json.loads(data[8:start].tobytes())
    index.pop("__metadata__", None)
    for name, entry in index.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} is {entry['dtype']}, not BF16")
        first, last = entry["data_offsets"]
        halves = np.asarray(data[start + first : start + last]).view("<u2")
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, help="the file to write")
    parser.add_argument("--model", choices=MODELS, default="smol")
    parser.add_argument("--vocab-only", action="store_true", help="leave the weights out")
    arguments = parser.parse_args()
    print(make_gguf(arguments.path, arguments.vocab_only, arguments.model))
