"""What a model takes beside bare vectors: named columns, and whatever an encoder can read."""
