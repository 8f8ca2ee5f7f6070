"""Runs TRL's trainers for two steps on a CPU, and keeps the batches that reach their loss."""

import torch
import trl
from datasets import Dataset
from transformers import LogitsProcessorList

SETTINGS = {"max_steps": 2, "use_cpu": True, "bf16": False, "activation_checkpointing": False, "optim": "sgd"}
SETTINGS |= {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "per_device_train_batch_size": 2}


def get_weather(city: str) -> str:
    """Looks up the weather.

    Args:
        city: Where.
    """
    return f"Sleet in {city}"


def train(method, model, processing_class, rows, folder, settings=(), **arguments):
    """`method` is "SFT", "DPO" or "GRPO"."""
    batches = []

    class Watched(getattr(trl, f"{method}Trainer")):
        def compute_loss(self, model, inputs, *more, **options):
            batches.append(dict(inputs))
            return super().compute_loss(model, inputs, *more, **options)

    config = getattr(trl, f"{method}Config")(str(folder), **SETTINGS | dict(settings))
    data = rows if isinstance(rows, Dataset) else Dataset.from_list(rows)
    result = Watched(
        model=model, args=config, processing_class=processing_class, train_dataset=data, **arguments
    ).train()
    assert len(batches) == 2 and torch.tensor(result.training_loss).isfinite()
    return batches


def script(model, turns):
    """Makes the model write these turns by rotation, since a small one would never call a tool.

    Its own `generate` runs, with each token but the scripted one masked.
    """
    generate, prompts = model.generate, []

    def scripted(input_ids, **options):
        turn, start = turns[len(prompts) % len(turns)], input_ids.shape[1]
        prompts.append(input_ids[0].tolist())

        def force(ids, scores):
            forced = torch.full_like(scores, -torch.inf)
            forced[:, turn[ids.shape[1] - start]] = 0
            return forced

        return generate(input_ids=input_ids, logits_processor=LogitsProcessorList([force]), **options)

    model.generate = scripted
    return prompts


def turns_of_a_tool_loop(template, tokenizer, question):
    """The ids of a call and of an answer. Words are spelled by letters, so encoding a turn again would show."""
    function = {"name": "get_weather", "arguments": {"city": "Oslo weather"}}
    asked = [question, {"role": "assistant", "tool_calls": [{"type": "function", "function": function}]}]
    answered = [*asked, {"role": "tool", "content": "Sleet"}, {"role": "assistant", "content": "Bravo the weather."}]
    turns = []
    for messages in (asked, answered):
        sample = template.encode(messages, [get_weather], train_turns="last")
        ids = [label for label in sample.labels if label != -100]
        turns.append([each for token in ids for each in _by_letters(token, tokenizer)])
        assert len(turns[-1]) > len(ids)
    return turns


def _by_letters(token, tokenizer):
    if not (text := tokenizer.decode([token])).strip().isalpha() or token in tokenizer.added_tokens_decoder:
        return [token]
    return [tokenizer.encode(letter, add_special_tokens=False)[0] for letter in text]


def check_tool_loop(model, wrapped, rows, folder, turns):
    """GRPO must train on just the sampled ids, and show the model the result between them."""
    model.generation_config.eos_token_id = [turn[-1] for turn in turns]
    prompts, seen = script(model, turns), []

    def reward(completions, **_):
        seen.extend(completions)
        return [float(at) for at in range(len(completions))]

    settings = {"num_generations": 2, "max_completion_length": 600}
    batches = train("GRPO", model, wrapped, rows, folder, settings, reward_funcs=reward, tools=[get_weather])
    for batch in batches:
        ids, mask = batch["completion_ids"][0], batch["completion_mask"][0] * batch["tool_mask"][0]
        assert ids[mask == 1].tolist() == turns[0] + turns[1]
        assert prompts[1] == prompts[0] + ids.tolist()[: -len(turns[1])]
        assert "Sleet in Oslo weather" in wrapped.decode(ids[mask == 0])
    call, result, answer = seen[0]
    assert call["tool_calls"][0]["function"] == {"name": "get_weather", "arguments": {"city": "Oslo weather"}}
    assert (result["content"], answer["content"]) == ("Sleet in Oslo weather", "Bravo the weather.")
    assert "tool_calls" not in answer
    return batches, prompts
