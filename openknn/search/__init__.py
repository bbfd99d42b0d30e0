"""Neighbour search: the Store, and the indexes and kernels under it."""
