"""Keeps the text of a request or a template from acting on a terminal."""


def visible(text: str) -> str:
    """The text, with escapes in place of control characters, bidi overrides and all else that does not print."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
