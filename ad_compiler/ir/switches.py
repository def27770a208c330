"""Environment variables for testing the compiler itself. They are read at each compile."""

import os


def verifies() -> bool:
    """`AD_COMPILER_VERIFY=1` checks the IR after each pass."""
    return os.environ.get("AD_COMPILER_VERIFY", "0") != "0"


def optimizes() -> bool:
    """`AD_COMPILER_OPTIMIZE=0` turns off simplification and fusion."""
    return os.environ.get("AD_COMPILER_OPTIMIZE", "1") != "0"


def checks_memory() -> bool:
    """`AD_COMPILER_CHECK_MEMORY=1` makes native code check each access against its buffer."""
    return os.environ.get("AD_COMPILER_CHECK_MEMORY", "0") != "0"
