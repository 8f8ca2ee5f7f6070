"""JSON Schema as a grammar: `expansion` takes a schema apart into shapes, and `values` builds what each admits."""
