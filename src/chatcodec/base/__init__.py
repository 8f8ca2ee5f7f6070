"""Errors, limits, the bounded cache, and the records that pass between stages."""
