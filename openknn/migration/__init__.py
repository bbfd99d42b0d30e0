"""Bring the states that earlier releases saved up to the present format.

Each module turns one kind of state into builtins and arrays of today's layout, and imports no model. A state
without a "format" entry is of format 1.
"""
