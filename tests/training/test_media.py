"""Each sample gets the media that its ids have placeholders for."""

import pytest

from chatcodec import ChatTemplate, RequestError
from chatcodec.training import BatchEncoder, reading
from conversations import calling, result, say
from training.examples import MANY, RAW, TEMPLATE, lines, table

SOURCE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ '<think>' + m.reasoning_content + '</think>' if loop.last and m.reasoning_content }}"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{{ '<|image|>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' * add_generation_prompt }}"
)
SEEING = ChatTemplate(SOURCE, tokenizer=RAW, eos_token="<|im_end|>")
ANSWER = say("assistant", "Ans", reasoning_content="Why")


def showing(**part):
    return say("user", [{"type": "image"} | part, {"type": "text", "text": "Ask"}])


@pytest.fixture
def seeing(folder):
    (folder / "model" / "seeing.jinja").write_text(SOURCE)
    return "--template", str(folder / "model" / "seeing.jinja")


def test_a_sample_has_the_callers_own_objects():
    picture = object()
    messages = [showing(image=picture), ANSWER, showing(type="image_url", image_url={"url": "b.png"}), ANSWER]
    assert SEEING.encode(messages).images == [picture, "b.png"]
    assert SEEING.encode(messages[:3]).images == [picture]
    assert [sample.images for sample in SEEING.encode_turns(messages)] == [[picture], [picture, "b.png"]]
    assert BatchEncoder(SEEING)({"image": [picture], "prompt": ["Ask"], "response": ["Ans"]})["images"] == [[picture]]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [showing(path="a.png"), ANSWER, showing(url="b.png"), ANSWER]},
        {"messages": [showing(), ANSWER, showing(), ANSWER], "images": ["a.png", "b.png"]},
        {"messages": [say("user", "<image>\nAsk"), ANSWER] * 2, "image": ["a.png", "b.png"]},
    ],
    ids=["parts", "column", "tags"],
)
def test_each_style_of_row_gives_the_same_samples(run, seeing, row):
    written, _ = run(lines([row]), *seeing)
    assert [each["images"] for each in written] == [["a.png"], ["a.png", "b.png"]]
    assert written[1]["input_ids"] == SEEING.encode([showing(), ANSWER] * 2).input_ids


def test_bytes_reach_both_kinds_of_output(run, seeing, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_BYTES", 300)
    rows = table([MANY[1] | {"image": None}] * 20 + [MANY[1] | {"image": {"bytes": b"\x89PNG", "path": "a.png"}}])
    written, _ = run(rows, *seeing, out="out.parquet")
    assert [each["images"] or [] for each in written] == [[]] * 20 + [[{"bytes": b"\x89PNG", "path": None}]]
    assert TEMPLATE.tokenizer.decode(written[-1]["input_ids"]).startswith("<|im_start|>user\n<|image|>Ask 1")
    assert run(rows, *seeing)[0][-1]["images"] == ["data:application/octet-stream;base64,iVBORw=="]
    assert BatchEncoder(SEEING)(rows[:1]).schema == BatchEncoder(SEEING)(rows).schema


def test_media_that_would_not_line_up_are_refused(run, seeing):
    row = {"messages": [showing(), ANSWER], "images": ["a.png", "b.png"]}
    with pytest.raises(
        RequestError, match="images: the messages have a place for 1 of the kind image, and the row has 2"
    ):
        run(lines([row]), *seeing)
    with pytest.raises(RequestError, match="a cut could part its media"):
        run(lines([row | {"images": ["a.png"]}]), *seeing, "--max-length", "40", "--truncate")


def test_results_that_are_put_in_order_take_their_media_along():
    results = [
        result(name, [{"type": "image", "path": f"{name}.png"}, {"type": "text", "text": f"Res{name}"}])
        for name in "ba"
    ]
    sample = SEEING.encode([say("user", "Ask"), calling("a", "b"), *results, ANSWER])
    text = sample.tokenizer.decode(sample.input_ids)
    assert text.index("Resa") < text.index("Resb") and sample.images == ["a.png", "b.png"]
