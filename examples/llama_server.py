"""Force a tool call on llama-server.

llama-server -m smol.gguf --port 8080 &
python examples/llama_server.py HuggingFaceTB/SmolLM2-135M-Instruct examples/weather.json http://127.0.0.1:8080
"""

import json
import sys
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from chatcodec import ChatTemplate


def generate(url, params, max_tokens=200, **sampling):
    """The message that the model writes. Ids go in and ids come out, so no text can pass for a control token."""
    body = params.llama_server_body() | sampling | {"n_predict": max_tokens, "return_tokens": True}
    request = Request(f"{url}/completion", json.dumps(body).encode(), {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request) as response:
        stream = params.stream()
        stream.feed(json.load(response)["tokens"])
    stream.finish()
    return stream.message


if __name__ == "__main__":
    model, request, url = sys.argv[1:]
    params = ChatTemplate.load(model).apply(json.loads(Path(request).read_bytes()))
    print(json.dumps(generate(url, params, temperature=0), indent=2))
