"""All that is found out about a template by rendering marked messages with it."""
