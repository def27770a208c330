"""Checkpoint files. Each format turns named arrays into bytes, and back."""
