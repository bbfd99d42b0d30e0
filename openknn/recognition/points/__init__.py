"""What a model holds: the stored examples, their index, and the records that callers attach to them."""
