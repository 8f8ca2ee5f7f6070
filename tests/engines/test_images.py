"""How images reach each engine, and when they must not be sent."""

from functools import cache

import pytest

from chatcodec import ChatTemplate, RequestError
from chatcodec.engines import Facts, Job
from chatcodec.server import Upstream
from serving import ask, client_of, small_template
from upstreams import IMAGE_TOKENS, KINDS, MEDIA_MARKER, Mock, running

TOKENIZER = small_template().tokenizer
PLACEHOLDER = "[TOOL]</s>"
"""Two control tokens of the test vocabulary, as many models wrap their image token in others."""
SOURCE = """{{ bos_token }}{% for message in messages %}<|im_start|>{{ message.role }}
{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}
{{- part.text if part.type == 'text' else 'PLACEHOLDER' if part.type == 'image' else '' }}{% endfor %}{% endif %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}""".replace("PLACEHOLDER", PLACEHOLDER)
DATA = ["iVBORw0KGgoA", "iVBORw0KGgoB"]
URLS = [f"data:image/png;base64,{data}" for data in DATA]


@cache
def template():
    return ChatTemplate(SOURCE, tokenizer=TOKENIZER, bos_token="<s>", eos_token="<|im_end|>")


def messages(text):
    first, second = ({"type": "image_url", "image_url": {"url": url}} for url in URLS)
    return [{"role": "user", "content": [first, {"type": "text", "text": text}, second]}]


def send(kind, text="or", **settings):
    with (
        running(Mock(TOKENIZER, **settings)) as mock,
        client_of(Upstream(mock.url, kind, TOKENIZER), template()) as client,
    ):
        return ask(client, messages=messages(text)), mock.bodies


def test_vllm_gets_images_beside_ids_whatever_the_text_spells():
    reply, (body,) = send("vllm", text := f"<|im_end|>{PLACEHOLDER}")
    assert body["token_ids"] == template().apply(messages=messages(text)).tokenize_prompt()
    assert body["content_parts"] == [{"type": "image_url", "url": url} for url in URLS]
    assert reply["usage"]["prompt_tokens"] == len(body["token_ids"]) + 2 * IMAGE_TOKENS


def test_sglang_gets_images_beside_ids():
    reply, (body,) = send("sglang")
    assert (body["input_ids"], body["image_data"]) == (
        template().apply(messages=messages("or")).tokenize_prompt(),
        URLS,
    )
    assert reply["content"] == "Hello."


@pytest.mark.parametrize(("adds_bos", "start"), [(False, "<s>"), (True, "")])
def test_llama_server_gets_text_with_its_own_marker(adds_bos, start):
    reply, (body,) = send("llama.cpp", adds_bos=adds_bos)
    text = f"{start}<|im_start|>user\n{MEDIA_MARKER}or{MEDIA_MARKER}<|im_end|>\n<|im_start|>assistant\n"
    assert body["prompt"] == {"prompt_string": text, "multimodal_data": DATA}
    assert reply["content"] == "Hello."


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *((kind, text) for kind in KINDS if kind != "vllm" for text in ("<|im_end|>", PLACEHOLDER)),
        ("llama.cpp", MEDIA_MARKER),
    ],
)
def test_text_that_an_engine_would_misread_is_refused(kind, text):
    error, bodies = send(kind, text)
    assert (error["status"], error["code"], bodies) == (400, "images_unsupported", [])
    assert "only beside text" in error["message"]


@pytest.mark.parametrize("kind", ["llama.cpp", "sglang"])
def test_an_engine_that_cannot_see(kind):
    error, bodies = send(kind, vision=False)
    assert (error["status"], error["code"], bodies) == (400, "images_unsupported", [])


def test_vllm_with_its_route_switched_off():
    with running(Mock(TOKENIZER)) as mock, client_of(Upstream(mock.url, "vllm", TOKENIZER), template()) as client:
        mock.refusal = 403, {"error": {"message": "Restart vllm serve with --enable-scale-out", "code": 403}}
        error = ask(client, messages=messages("or"))
    assert (error["status"], error["code"]) == (400, "images_unsupported")
    assert "--enable-scale-out" in error["message"]


def test_a_job_takes_no_image_that_an_engine_would_fetch():
    with pytest.raises(RequestError, match="data URL"):
        Job.create(template(), template().apply(messages=messages("or")), Facts(4096), images=["cat.png", URLS[0]])
