"""Writes a template's tree as the source of one Python function."""
