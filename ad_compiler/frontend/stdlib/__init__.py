"""What the built-in functions and the standard library mean in compiled code."""
