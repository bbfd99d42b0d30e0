"""One module for each command, holding a click command of the module's name.

`openknn --help` imports them all, so each leaves numpy and the models to its function's body.
"""
