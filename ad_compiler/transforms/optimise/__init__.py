"""Passes for native code only. Readable source keeps the program's shape."""
