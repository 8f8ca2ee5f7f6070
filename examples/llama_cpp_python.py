"""Force a tool call on llama-cpp-python.

python examples/llama_cpp_python.py smol.gguf examples/weather.json
"""

import json
import sys
from itertools import islice
from pathlib import Path

import llama_cpp

from chatcodec import ChatTemplate


def generate(llama, params, max_tokens=200, **sampling):
    """The message that the model writes. `create_completion` would drop control tokens, so this uses `generate`."""
    add_bos = llama_cpp.llama_vocab_get_add_bos(llama_cpp.llama_model_get_vocab(llama.model))
    prompt = params.tokenize_prompt(add_bos=add_bos)
    sampler, stream = params.grammar_sampler(), params.stream()
    for token in islice(llama.generate(prompt, logits_processor=sampler and [sampler], **sampling), max_tokens):
        if sampler and sampler.error:  # llama-cpp-python swallows a logits processor's exceptions.
            raise sampler.error
        stream.feed(token)
        if stream.ended:
            break
    stream.finish()
    return stream.message


if __name__ == "__main__":
    model, request = sys.argv[1:]
    llama = llama_cpp.Llama(model, n_ctx=2048, verbose=False)
    params = ChatTemplate.from_tokenizer(llama).apply(json.loads(Path(request).read_bytes()))
    print(json.dumps(generate(llama, params, temp=0), indent=2))
