"""Calls of plain Python from compiled code: the door, and the effects that go through it."""
