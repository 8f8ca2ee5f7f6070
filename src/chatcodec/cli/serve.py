"""`serve`: the OpenAI-compatible server. Its libraries are an extra, and load only here."""

import gc
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from chatcodec.base.errors import LoadError
from chatcodec.cli.arguments import FormatFile, Model, Name, Revision, TemplateFile, load
from chatcodec.loading.gguf import is_gguf

_GATEWAY = "In front of another engine"
_EMBEDDED = "Running a GGUF file"


def serve(
    model: Model,
    host: Annotated[str, Option(help="The address to bind. Beyond loopback, a key is required.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    api_key: Annotated[str | None, Option(envvar="CHATCODEC_API_KEY", help="The key that clients must send.")] = None,
    served_name: Annotated[str | None, Option(help="The model's name in responses.")] = None,
    context: Annotated[int | None, Option(min=2, help="The most tokens in a prompt and its output.")] = None,
    max_body: Annotated[int, Option(min=1, help="The largest request, in MiB.")] = 16,
    template: TemplateFile = None,
    format: FormatFile = None,
    revision: Revision = None,
    name: Name = None,
    upstream: Annotated[str | None, Option(metavar="URL", help="The engine's root.", rich_help_panel=_GATEWAY)] = None,
    engine: Annotated[str | None, Option(help="llama.cpp, vllm or sglang.", rich_help_panel=_GATEWAY)] = None,
    upstream_key: Annotated[
        str | None, Option(envvar="CHATCODEC_UPSTREAM_KEY", help="The engine's API key.", rich_help_panel=_GATEWAY)
    ] = None,
    upstream_model: Annotated[
        str | None, Option(help="The model to ask vLLM for, if not its first.", rich_help_panel=_GATEWAY)
    ] = None,
    timeout: Annotated[
        float, Option(min=0.001, help="Seconds of silence before a 504.", rich_help_panel=_GATEWAY)
    ] = 600,
    threads: Annotated[int | None, Option(min=1, help="CPU threads.", rich_help_panel=_EMBEDDED)] = None,
    gpu_layers: Annotated[int, Option(min=-1, help="Layers on the GPU; -1 is all.", rich_help_panel=_EMBEDDED)] = -1,
    queue: Annotated[int, Option(min=0, help="Requests that may wait.", rich_help_panel=_EMBEDDED)] = 16,
) -> None:
    """Serve OpenAI's chat completions: run a GGUF file here, or stand in front of llama-server, vLLM or SGLang."""
    try:
        from chatcodec.server import Embedded, Upstream, create_app
        from chatcodec.server.listening import bind, server_for, url_of
    except ModuleNotFoundError as error:
        raise LoadError(f"the server needs {error.name}: pip install 'chatcodec[serve]'") from None
    api_key, upstream_key = _key(api_key, "--api-key"), _key(upstream_key, "--upstream-key")
    if upstream is None and (engine or upstream_model):
        raise LoadError("--engine and --upstream-model need --upstream URL")
    path = Path(model)
    with bind(host, port, has_key=api_key is not None) as listener:
        chat = load(model, template, format, revision, name)
        if upstream is None and not (path.is_file() and is_gguf(path)):
            raise LoadError("only a GGUF file runs in this process; for other models, give --upstream and --engine")
        tokenizer, syntax = chat.tokenizer, chat.format.name
        runner = (
            Embedded.load(path, context=context, threads=threads, gpu_layers=gpu_layers, queue=queue)
            if upstream is None
            else Upstream(
                upstream,
                engine or "",
                tokenizer,
                key=upstream_key,
                model=upstream_model,
                context=context,
                timeout=timeout,
            )
        )
        served_name = served_name or (path.absolute().name.removesuffix(".gguf") if path.exists() else model)
        app = create_app(chat, runner, served_name, api_key=api_key, max_body=max_body << 20)
        print(f"Serving {served_name!r} ({syntax!r}) at {url_of(listener)}/v1", file=sys.stderr, flush=True)
        gc.set_threshold(5000)  # At the usual 700, one long request makes enough objects to pay for a collection.
        server_for(app).run([listener])


def _key(given: str | None, option: str) -> str | None:
    """A key that is read from a file often ends in a newline."""
    key = given and given.strip()
    if key is not None and not (key and key.isascii() and key.isprintable()):
        raise LoadError(f"{option} must be printable ASCII text, and not empty")
    return key
