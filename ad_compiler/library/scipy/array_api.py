"""The layer through which SciPy's own Python serves several array libraries."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.library.numpy.registry import provides
from ad_compiler.tracer.array import parsed


@provides("scipy._lib._array_api.array_namespace")
@parsed
def array_namespace(*arrays: Any) -> Any:
    return np
