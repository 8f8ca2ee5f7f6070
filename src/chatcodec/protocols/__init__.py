"""The wire protocols: a client's request to ours, and the parser's events to its replies. No I/O."""
