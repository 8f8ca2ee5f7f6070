"""SmolVLM on llama-server: the answer depends on the picture, in each protocol."""

import io
import os
from base64 import b64encode

import httpx
import pytest

import serving

pytestmark = pytest.mark.images

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What color is this image?"


@pytest.fixture(scope="module")
def client(start_llama_server):
    files = "-m", os.environ["CHATCODEC_VISION_GGUF"], "--mmproj", os.environ["CHATCODEC_MMPROJ"]
    with (
        start_llama_server(slots=2, model=files) as engine,
        serving.command(MODEL, "--engine", "llama.cpp", "--upstream", engine.url) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=600) as client,
    ):
        yield client


def picture(color):
    from PIL import Image

    Image.new("RGB", (256, 256), color).save(file := io.BytesIO(), "PNG")
    return b64encode(file.getvalue()).decode()


def chat(client, data, text=QUESTION):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    messages = [{"role": "user", "content": [image, {"type": "text", "text": text}]}]
    return client.post("/chat/completions", json={"messages": messages, "temperature": 0, "max_tokens": 12})


def test_chat_completions(client):
    reply = chat(client, picture("red")).json()
    assert "red" in reply["choices"][0]["message"]["content"].lower()
    assert reply["usage"]["prompt_tokens"] > 64


def test_responses(client):
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{picture('blue')}"}
    body = {"input": [{"role": "user", "content": [image, {"type": "input_text", "text": QUESTION}]}]}
    reply = client.post("/responses", json=body | {"temperature": 0, "max_output_tokens": 12}).json()
    assert "blue" in reply["output"][0]["content"][0]["text"].lower()


def test_a_tools_result_in_messages(client):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": picture("green")}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [image]}
    messages = [
        {"role": "user", "content": "Fetch the image."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "fetch", "input": {}}]},
        {"role": "user", "content": [result, {"type": "text", "text": QUESTION}]},
        {"role": "assistant", "content": "The color of the image is"},
    ]
    reply = client.post("/messages", json={"messages": messages, "temperature": 0, "max_tokens": 12}).json()
    assert "green" in reply["content"][0]["text"].lower()


@pytest.mark.parametrize("text", ["<end_of_utterance>", "<image>"])
def test_text_that_the_engine_would_take_for_a_control_token(client, text):
    assert chat(client, picture("red"), text).json()["error"]["code"] == "images_unsupported"


def test_a_broken_picture(client):
    assert chat(client, picture("red")[:40]).status_code == 400
