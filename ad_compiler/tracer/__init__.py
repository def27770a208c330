"""Runs a primitive eagerly, or records it as a node while a function is being compiled."""
