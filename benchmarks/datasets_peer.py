"""What `datasets.map` runs for transformers. On Python 3.15, dill can pickle only functions that it can import."""


def ids(tokenizer, batch):
    return {"input_ids": tokenizer.apply_chat_template(batch["messages"], return_dict=False)}


def samples(tokenizer, batch):
    encoded = tokenizer.apply_chat_template(batch["messages"], return_assistant_tokens_mask=True)
    ids, masks = encoded["input_ids"], encoded["assistant_masks"]
    assert any(masks[0]), "the template has no turn to mark up"
    labels = [[token if on else -100 for token, on in zip(*row, strict=True)] for row in zip(ids, masks, strict=True)]
    return {"input_ids": ids, "assistant_masks": masks, "labels": labels}
