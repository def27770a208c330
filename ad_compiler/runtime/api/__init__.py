"""The transforms that users call, and the tools for reading and checking a gradient."""
