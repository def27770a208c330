"""Simplification, dead-code elimination and inlining, which run between the other passes."""
