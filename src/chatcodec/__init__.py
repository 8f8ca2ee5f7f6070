"""Prompts, safe token ids, grammars and output parsing for any chat model, from its template alone."""
