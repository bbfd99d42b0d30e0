"""The server, its clients and its data folder.

A request goes from `sockets` through `protocol` and `dispatch` to a `hosted` model, which `stored` keeps
on disk. The table in `operations` tells each of them what the verbs are.
"""
