"""Typed input, what a template wants of it (its dialect), and the fitting of the one to the other."""
