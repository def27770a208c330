"""Initial value problems."""
