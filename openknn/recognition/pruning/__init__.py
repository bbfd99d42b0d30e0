"""Make a model smaller: on request, or continuously under a cap."""
