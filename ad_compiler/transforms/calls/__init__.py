"""Makes functions of the calls that the frontend has evaluated, and chooses which stay calls."""
