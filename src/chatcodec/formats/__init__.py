"""How a model writes an assistant turn: the `Format` records, and the learner that fills them from a template."""
