"""Facts about a block that several passes need."""
