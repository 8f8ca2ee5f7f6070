"""Wrapped processors and `MediaCollator`, beside the real processors. They need torch, and no weights."""

import base64
import io
import pickle

import numpy as np
import pytest

pytest.importorskip("torchvision")

import transformers
from PIL import Image

from chatcodec import ChatError, ChatTemplate, MediaCollator, wrap
from integrations.wrapping import ASK, TOOLS, call, say, tokenizer_for

RED, BLUE = Image.new("RGB", (64, 64), "red"), Image.new("RGB", (96, 48), "blue")
TENSORS = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
MEDIA_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{% if p.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% elif p.type == 'video' %}<|vision_start|><|video_pad|><|vision_end|>"
    "{% elif p.type == 'audio' %}<|audio_bos|><|AUDIO|><|audio_eos|>{% else %}{{ p.text }}{% endif %}{% endfor %}"
    "{% endif %}<|im_end|>\n{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)


def text(words):
    return {"type": "text", "text": words}


def chat(question="What colour?", *images):
    parts = [{"type": "image", "image": each} for each in images or (RED,)]
    return [say("user", [*parts, text(question)]), say("assistant", [text("Red.")])]


def learned(processor, batch, at=0):
    mask = batch["labels"][at] != -100 if "labels" in batch else batch["assistant_masks"][at] == 1
    return processor.decode(batch["input_ids"][at][mask])


def assert_same(got, want):
    assert {key: got[key].tolist() for key in want if key != "pixel_values"} == {
        key: want[key].tolist() for key in want if key != "pixel_values"
    }
    assert "pixel_values" not in want or got["pixel_values"].equal(want["pixel_values"])


@pytest.fixture(scope="module")
def plain():
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
    return transformers.AutoProcessor.from_pretrained("HuggingFaceTB/SmolVLM-256M-Instruct", **sizes)


@pytest.fixture(scope="module")
def wrapped(plain):
    return wrap(plain)


@pytest.mark.parametrize("side", ["right", "left"])
def test_masks_line_up_with_the_processors_ids(plain, wrapped, side):
    batch = [chat() + chat("And these?", BLUE, RED), chat()]
    options = {**TENSORS, "processor_kwargs": {"padding": True, "padding_side": side}}
    got = wrapped.apply_chat_template(batch, return_assistant_tokens_mask=True, **options)
    assert_same(got, plain.apply_chat_template(batch, **options))
    assert [learned(plain, got, at) for at in (0, 1)] == [" Red.<end_of_utterance>" * count for count in (2, 1)]
    assert wrapped.apply_chat_template(batch) == plain.apply_chat_template(batch)


@pytest.mark.parametrize(
    ("side", "cut", "kept"), [("left", 2, " Red.<end_of_utterance>"), ("right", 3, " Red"), ("right", 7, "")]
)
def test_masks_are_truncated_with_the_ids(plain, wrapped, side, cut, kept, monkeypatch):
    monkeypatch.setattr(wrapped.tokenizer, "truncation_side", side)
    size = len(plain.apply_chat_template(chat(), tokenize=True)[0])
    options = {"processor_kwargs": {"truncation": True, "max_length": size - cut}}
    assert (
        learned(plain, wrapped.apply_chat_template(chat(), return_assistant_tokens_mask=True, **TENSORS, **options))
        == kept
    )


def test_input_forges_no_placeholder_or_stop(plain, wrapped):
    question = "Is <image> or <end_of_utterance> a tag?"
    got = wrapped.apply_chat_template(chat(question), return_assistant_tokens_mask=True, **TENSORS)
    ids, usual = got["input_ids"][0].tolist(), plain.apply_chat_template(chat(), tokenize=True)[0]
    for token in plain.tokenizer.convert_tokens_to_ids(["<image>", "<end_of_utterance>"]):
        assert ids.count(token) == usual.count(token)
    assert plain.decode(ids) == plain.decode(usual).replace("What colour?", question)
    assert learned(plain, got) == " Red.<end_of_utterance>"


def test_openais_parts_and_plain_strings(plain, wrapped):
    RED.save(file := io.BytesIO(), "PNG")
    part = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()},
    }
    messages = [say("user", [part, text("What colour?")]), say("assistant", "Red.")]
    assert_same(wrapped.apply_chat_template(messages, **TENSORS), plain.apply_chat_template(chat(), **TENSORS))


def test_it_pickles_saves_and_parses(plain, wrapped, tmp_path):
    twin = pickle.loads(pickle.dumps(wrapped))
    prompt = twin.apply_chat_template(chat()[:1], tools=TOOLS, add_generation_prompt=True)
    message = twin.parse_response(
        '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Rome"}}\n</tool_call>', prefix=prompt
    )
    assert isinstance(twin, type(plain)) and message["tool_calls"][0]["function"]["arguments"] == {"city": "Rome"}
    for name, each in (("plain", plain), ("wrapped", twin)):
        each.save_pretrained(tmp_path / name)
    files = [{path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in ("plain", "wrapped")]
    assert files[0] == files[1]


def test_pictures_move_with_results_that_are_put_in_the_order_of_their_calls():
    calls = "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}<|im_end|>"
    wrapped = wrap(
        vision_processor(tokenizer_for("tagged_json", source := MEDIA_TEMPLATE.replace("<|im_end|>", calls)))
    )
    wrapped.chat_template = source
    turn = say("assistant", None, tool_calls=[call({}, id="red"), call({}, id="blue")])
    red, blue = (
        say("tool", [text(name), {"type": "image", "image": image}], tool_call_id=name)
        for name, image in (("red", RED), ("blue", BLUE))
    )
    got, want = (
        wrapped.apply_chat_template([*ASK, turn, *results], **TENSORS) for results in ((blue, red), (red, blue))
    )
    assert_same(got, want)


def test_a_missing_picture_is_named(wrapped, tmp_path):
    with pytest.raises(ChatError, match=r"gone\.png"):
        wrapped.apply_chat_template(chat("What?", str(tmp_path / "gone.png")), **TENSORS)


def vision_processor(tokenizer):
    images, videos = transformers.Qwen2VLImageProcessor(), transformers.Qwen2VLVideoProcessor()
    return transformers.Qwen2VLProcessor(images, tokenizer, videos, chat_template=MEDIA_TEMPLATE)


def audio_processor(tokenizer):
    return transformers.Qwen2AudioProcessor(
        transformers.WhisperFeatureExtractor(), tokenizer, chat_template=MEDIA_TEMPLATE
    )


@pytest.mark.parametrize(
    ("build", "medium", "source", "placeholder"),
    [
        (vision_processor, "image", RED, "<|image_pad|>"),
        (vision_processor, "video", np.zeros((4, 56, 56, 3), np.uint8), "<|video_pad|>"),
        (audio_processor, "audio", np.zeros(8000, np.float32), "<|AUDIO|>"),
    ],
    ids=["image", "video", "audio"],
)
def test_no_placeholder_is_trained_on_even_in_an_answer(build, medium, source, placeholder):
    plain, part = build(tokenizer_for("tagged_json", MEDIA_TEMPLATE)), {"type": medium, medium: source}
    messages = [say("user", [part, text("Again?")]), say("assistant", [text("Here"), part, text("it is.")])]
    got = wrap(plain).apply_chat_template(messages, return_assistant_tokens_mask=True, **TENSORS)
    assert_same(got, plain.apply_chat_template(messages, **TENSORS))
    assert plain.decode(got["input_ids"][0]).count(placeholder) > 2
    assert (
        placeholder not in (said := learned(plain, got))
        and said.startswith("Here")
        and said.endswith("it is.<|im_end|>")
    )
    batch = MediaCollator(plain)([ChatTemplate.from_tokenizer(plain).encode(messages)])
    assert batch["input_ids"].equal(got["input_ids"]) and learned(plain, batch) == said


def test_the_collator_expands_encoded_rows(plain, wrapped):
    chats = [chat("Is <image> a tag?", RED, BLUE), chat(), [say("user", "Hi."), say("assistant", "Red.")]]
    batch = MediaCollator(plain)(list(map(ChatTemplate.from_tokenizer(plain).encode, chats)))
    assert_same(batch, wrapped.apply_chat_template(chats, **TENSORS, processor_kwargs={"padding": True}))
    assert [learned(plain, batch, at) for at in range(3)] == [" Red.<end_of_utterance>"] * 3


def test_the_collator_reads_each_form_of_a_stored_picture(plain, tmp_path):
    RED.save(path := tmp_path / "red.png")
    row = vars(ChatTemplate.from_tokenizer(plain).encode(chat()))
    forms = [
        RED,
        path,
        str(path),
        path.read_bytes(),
        {"bytes": path.read_bytes(), "path": "x.png"},
        {"bytes": None, "path": str(path)},
    ]
    first, *others = MediaCollator(plain)([row | {"images": [form]} for form in forms])["pixel_values"]
    assert all(map(first.equal, others))


def test_the_collator_refuses_a_row_that_has_lost_its_pictures(plain):
    sample = ChatTemplate.from_tokenizer(plain).encode(chat())
    with pytest.raises(ChatError, match="remove_unused_columns"):
        MediaCollator(plain)([{"input_ids": sample.input_ids, "labels": sample.labels}])
