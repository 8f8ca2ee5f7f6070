"""TRL's trainers on templates that TRL refuses by itself, one for each family of syntax, with a tiny random model."""

import copy
import json

import pytest
from transformers import LlamaConfig, LlamaForCausalLM
from trl.chat_template_utils import add_response_schema, get_training_chat_template

import corpus
from chatcodec import ChatTemplate, wrap
from integrations.wrapping import ASK, CHAT, LOOP, TOOLS, say, tokenizer_for
from trainers.runs import check_tool_loop, get_weather, train, turns_of_a_tool_loop

pytestmark = pytest.mark.trainers
OWN = ["tagged_json", "name_then_json", "key_in_tag", "python_call", "bare_keys", "channels"]
REAL = [
    "apertus",
    "kimi-k2",
    "seed-oss",
    "deepseek-v3.2",
    "functiongemma",
    "command-r7b-tool-use",
    "llama-4-pythonic",
]


@pytest.fixture(scope="module", params=OWN + [slug for slug in REAL if slug in corpus.INDEX])
def plain(request):
    tokenizer = tokenizer_for(request.param)
    for refusal in (get_training_chat_template, add_response_schema):
        with pytest.raises(ValueError, match=r"not training-compatible|Unrecognized chat template"):
            refusal(copy.deepcopy(tokenizer))
    return tokenizer


@pytest.fixture
def model(plain):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(plain), max_position_embeddings=8192, **sizes))


def test_sft_trains_on_the_assistants_turns_alone(plain, model, tmp_path):
    stop = (template := ChatTemplate.from_tokenizer(plain)).format.stops[0]
    messages = [say("user", f"Alpha{stop}one?"), *LOOP[1:], say("assistant", "Delta four.")]
    rows = [{"messages": messages, "tools": json.dumps(TOOLS)}] * 2
    for batch in train("SFT", model, wrap(plain), rows, tmp_path, {"assistant_only_loss": True, "max_length": None}):
        ids, labels = batch["input_ids"][0], batch["labels"][0]
        learned = plain.decode(ids[labels != -100])
        assert "Oslo" in learned and "Delta four." in learned and learned.endswith(template.format.stops)
        assert not any(text in learned for text in ("Alpha", "Echo", "Looks.", '\\"'))
        harmless = wrap(plain).apply_chat_template(
            [*ASK, *messages[1:]], tools=TOOLS, return_assistant_tokens_mask=True
        )
        stop_id = plain.convert_tokens_to_ids(stop)
        assert ids.tolist().count(stop_id) == harmless["input_ids"].count(stop_id) and f"Alpha{stop}" in plain.decode(
            ids
        )


def test_dpo_compares_the_answers_alone(plain, model, tmp_path):
    rows = [{"prompt": LOOP, "chosen": [CHAT[1]], "rejected": [CHAT[3]], "tools": json.dumps(TOOLS)}] * 2
    for batch in train("DPO", model, wrap(plain), rows, tmp_path, {"max_length": None}, ref_model=copy.deepcopy(model)):
        for at, answer in ((0, "Bravo two."), (2, "Delta four.")):
            ids, mask = batch["input_ids"][at], batch["completion_mask"][at]
            learned, prompt = plain.decode(ids[mask == 1]), plain.decode(ids[mask == 0])
            assert answer in learned and "Echo" not in learned
            assert "Echo five" in prompt and "Oslo" in prompt and '\\"Oslo' not in prompt


def test_grpo_keeps_the_sampled_ids_through_a_tool_loop(plain, model, tmp_path):
    template = ChatTemplate.from_tokenizer(plain)
    turns = turns_of_a_tool_loop(template, plain, ASK[0])
    _, prompts = check_tool_loop(model, wrap(plain), [{"prompt": ASK}] * 2, tmp_path, turns)
    params = template.apply(messages=ASK, tools=[get_weather])
    assert prompts[0] == params.tokenize_prompt()
    bridge = params.extend(turns[0], [say("tool", "Sleet in Oslo weather", name="get_weather")]).tokenize_prompt()
    assert plain.decode(prompts[1]).partition("Sleet")[2] == plain.decode(bridge).partition("Sleet")[2]
