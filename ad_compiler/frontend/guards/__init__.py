"""Brings in what exists outside the call, and guards what was assumed about it."""
