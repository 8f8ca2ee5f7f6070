"""The one reading of a JSON Schema."""
