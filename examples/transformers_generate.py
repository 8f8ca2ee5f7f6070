"""Force a tool call on transformers.

python examples/transformers_generate.py HuggingFaceTB/SmolLM2-135M-Instruct examples/weather.json
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from chatcodec import ChatTemplate


def generate(model, params, max_tokens=200, **sampling):
    """The messages that the model writes: one, or `num_return_sequences` of them."""
    prompt = torch.tensor([params.tokenize_prompt()], device=model.device)
    sampler = params.grammar_sampler()
    rows = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        logits_processor=[sampler] if sampler else None,
        max_new_tokens=max_tokens,
        **sampling,
    )
    messages = []
    for row in rows:
        stream = params.stream()
        stream.feed(row[prompt.shape[1] :])  # The padding after the end of the turn is ignored.
        stream.finish()
        messages.append(stream.message)
    return messages


if __name__ == "__main__":
    name, request = sys.argv[1:]
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    params = ChatTemplate.from_tokenizer(AutoTokenizer.from_pretrained(name)).apply(
        json.loads(Path(request).read_bytes())
    )
    print(json.dumps(generate(model, params, do_sample=False)[0], indent=2))
