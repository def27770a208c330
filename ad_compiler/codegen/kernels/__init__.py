"""Loop nests over buffers: array operations become element accesses, and are fused."""
