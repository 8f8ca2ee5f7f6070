"""The one converter from JSON Schema to grammar. `values` drives it, and there is a module for each type of value."""
