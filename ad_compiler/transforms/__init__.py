"""Passes from IR to IR, one a file. `pipeline` gives their order."""
