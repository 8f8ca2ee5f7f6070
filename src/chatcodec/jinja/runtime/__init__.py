"""What compiled templates call: the sandbox, filters and methods, and the account of a render's work."""
