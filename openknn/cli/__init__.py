"""The `openknn` command."""
