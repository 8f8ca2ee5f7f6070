"""`serve`: the HTTP server. Its libraries are an extra, and load only here."""

import gc
import logging
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import msgspec
from typer import Option

from chatcodec.base.errors import LoadError
from chatcodec.cli.arguments import FormatFile, Model, Name, Revision, TemplateFile, load
from chatcodec.loading.gguf import is_gguf

_GATEWAY = "In front of another engine"
_EMBEDDED = "Running a GGUF file"
_DEFAULTS = "Defaults for requests"
_STORE = "Stored responses"


def serve(
    model: Model,
    host: Annotated[str, Option(help="The address to bind. Beyond loopback, a key is required.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    api_key: Annotated[str | None, Option(envvar="CHATCODEC_API_KEY", help="The key that clients must send.")] = None,
    served_name: Annotated[str | None, Option(help="The model's name in responses.")] = None,
    context: Annotated[int | None, Option(min=2, help="The most tokens in a prompt and its output.")] = None,
    max_body: Annotated[int, Option(min=1, help="The largest request, in MiB.")] = 16,
    workers: Annotated[int, Option(min=1, help="Processes that serve, each on about one core.")] = 1,
    stream_interval: Annotated[
        float, Option(min=0, max=1, help="Seconds for which tokens may gather when busy.")
    ] = 0.03,
    quiet: Annotated[bool, Option("--quiet", help="Log no line for each request.")] = False,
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
        str | None, Option(help="The model to ask the engine for, if not its first.", rich_help_panel=_GATEWAY)
    ] = None,
    timeout: Annotated[
        float, Option(min=0.001, help="Seconds of silence before a 504.", rich_help_panel=_GATEWAY)
    ] = 600,
    threads: Annotated[int | None, Option(min=1, help="CPU threads.", rich_help_panel=_EMBEDDED)] = None,
    gpu_layers: Annotated[int, Option(min=-1, help="Layers on the GPU; -1 is all.", rich_help_panel=_EMBEDDED)] = -1,
    queue: Annotated[int, Option(min=0, help="Requests that may wait.", rich_help_panel=_EMBEDDED)] = 16,
    thinking: Annotated[bool | None, Option(help="Turn thinking on or off.", rich_help_panel=_DEFAULTS)] = None,
    reasoning_effort: Annotated[str | None, Option(help="Such as low or high.", rich_help_panel=_DEFAULTS)] = None,
    thinking_budget: Annotated[
        int | None, Option(min=0, help="The most tokens of reasoning.", rich_help_panel=_DEFAULTS)
    ] = None,
    chat_template_kwargs: Annotated[
        str | None, Option(metavar="JSON", help="The template's own options.", rich_help_panel=_DEFAULTS)
    ] = None,
    sampling: Annotated[
        str | None, Option(metavar="JSON", help="In place of the model's sampling defaults.", rich_help_panel=_DEFAULTS)
    ] = None,
    store: Annotated[
        str | None,
        Option(metavar="URL", envvar="CHATCODEC_STORE", help="Keep them in Valkey or Redis.", rich_help_panel=_STORE),
    ] = None,
    store_size: Annotated[int, Option(min=1, help="MiB that they may take in memory.", rich_help_panel=_STORE)] = 256,
    store_seconds: Annotated[float, Option(min=0.001, help="How long each is kept.", rich_help_panel=_STORE)] = 86400,
) -> None:
    """Serve Chat Completions, Responses and Messages: run a GGUF file, or stand before llama-server, vLLM or SGLang.

    With --context and neither, it only renders and tokenizes.
    """
    path = Path(model)
    is_embedded = upstream is None and path.is_file() and is_gguf(path)
    api_key, upstream_key = _key(api_key, "--api-key"), _key(upstream_key, "--upstream-key")
    if upstream is None and (engine or upstream_model):
        raise LoadError("--engine and --upstream-model need --upstream URL")
    if workers > 1 and (is_embedded or not hasattr(os, "fork")):
        raise LoadError("--workers needs a system that can fork, and no GGUF file running here; give --upstream")
    settings = {"enable_thinking": thinking, "reasoning_effort": reasoning_effort, "thinking_budget": thinking_budget}
    settings |= {"chat_template_kwargs": _object(chat_template_kwargs, "--chat-template-kwargs")}
    defaults = {key: value for key, value in settings.items() if value is not None}
    with ExitStack() as stack:
        if workers > 1:  # prometheus_client reads this when it is imported.
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(TemporaryDirectory(prefix="chatcodec-"))
        try:
            from chatcodec.server import Embedded, Engine, MemoryStore, Store, Upstream, ValkeyStore, create_app
            from chatcodec.server.forking import run_forked
            from chatcodec.server.listening import bind, server_for, url_of
        except ModuleNotFoundError as error:
            raise LoadError(f'the server needs {error.name}: pip install ".[serve]" in a clone') from None
        listener = stack.enter_context(bind(host, port, has_key=api_key is not None))
        kept: Store = ValkeyStore(store, store_seconds) if store else MemoryStore(store_size << 20, store_seconds)
        given = {} if sampling is None else {"sampling": _object(sampling, "--sampling")}
        chat = load(model, template, format, revision, name, **given)
        if upstream is None and not is_embedded and context is None:
            raise LoadError(
                "only a GGUF file runs in this process; for other models, give --upstream and --engine, "
                "or --context to only render and tokenize"
            )
        tokenizer, syntax = chat.tokenizer, chat.format.name
        runner: Engine | None = None
        if upstream is not None:
            runner = Upstream(
                upstream,
                engine or "",
                tokenizer,
                key=upstream_key,
                model=upstream_model,
                context=context,
                timeout=timeout,
            )
        elif is_embedded:
            runner = Embedded.load(path, context=context, threads=threads, gpu_layers=gpu_layers, queue=queue)
        told = served_name or (path.absolute().name.removesuffix(".gguf") if path.exists() else model)

        def make_app(store: Store) -> Any:
            return create_app(
                chat,
                runner,
                told,
                api_key=api_key,
                max_body=max_body << 20,
                stream_interval=stream_interval,
                context=None if runner else context,
                defaults=defaults,
                store=store,
            )

        app = make_app(kept)  # Bad settings are reported before anything is forked.
        print(f"Serving {told!r} ({syntax!r}) at {url_of(listener)}/v1", file=sys.stderr, flush=True)
        _set_up_process(quiet)
        if workers > 1:
            run_forked(workers, make_app, kept, listener)
        else:
            server_for(app).run([listener])


def _set_up_process(quiet: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log = logging.getLogger("chatcodec")
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    # Beside a busy thread, the event loop waits this long for the interpreter after each system call: 5 ms by default.
    sys.setswitchinterval(0.0005)
    gc.freeze()  # No collection need look at the vocabulary again.
    gc.set_threshold(5000)  # At the usual threshold, one long request makes enough objects to pay for a collection.


def _object(text: str | None, option: str) -> Any:
    try:
        return None if text is None else msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError) as error:
        raise LoadError(f"{option} must be a JSON object ({error})") from None


def _key(given: str | None, option: str) -> str | None:
    """A key that is read from a file often ends in a newline."""
    key = given and given.strip()
    if key is not None and not (key and key.isascii() and key.isprintable()):
        raise LoadError(f"{option} must be printable ASCII text, and not empty")
    return key
