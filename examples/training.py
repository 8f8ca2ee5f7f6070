"""A loss mask, and a rollout that keeps its sampled ids, on SmolLM2's own template and tokenizer.

python examples/training.py
"""

from chatcodec import ChatTemplate

template = ChatTemplate.load("HuggingFaceTB/SmolLM2-135M-Instruct")
messages = [
    {"role": "user", "content": "What is 2 + 2?"},
    {"role": "assistant", "content": "Five.", "weight": 0},
    {"role": "user", "content": "Try again."},
    {"role": "assistant", "content": "Four."},
]

sample = template.encode(messages)
learned = [label for label in sample.labels if label != -100]
print(f"Trained on {len(learned)} of {len(sample.input_ids)} tokens: {template.tokenizer.decode(learned)!r}")

params = template.apply(messages[:1])
sampled = learned  # In a real rollout, an engine samples these after params.tokenize_prompt().
following = params.extend(sampled, [{"role": "user", "content": "And 3 + 3?"}])
kept = params.tokenize_prompt() + sampled
print("The next prompt keeps its prefix:", following.tokenize_prompt()[: len(kept)] == kept)
print(following.prompt)

episode = following.rollout(sampled)  # With the ids that were sampled for the last turn.
print(f"The episode has {len(episode.input_ids)} tokens, of which {sum(episode.assistant_mask)} were sampled.")
