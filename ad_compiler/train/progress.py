"""A progress bar from tqdm, or a line for each epoch where that is not installed."""

from __future__ import annotations

import importlib
import sys
from typing import Any


def _tqdm() -> Any:
    try:
        return importlib.import_module("tqdm.auto").tqdm
    except ImportError:
        return None


def write(line: str) -> None:
    """Print a line without breaking a bar."""
    tqdm = _tqdm()
    (tqdm.write if tqdm else print)(line)


class Progress:
    """Shows the steps of one epoch and their mean loss, on standard error."""

    def __init__(self, title: str, steps: int | None, shown: bool) -> None:
        self._title, self._shown = title, shown
        tqdm = _tqdm() if shown else None
        self._bar = tqdm(desc=title, total=steps, unit="step") if tqdm else None
        self._total, self.steps = 0.0, 0

    def _summary(self) -> str:
        return f"loss={self._total / self.steps:.4f}"

    def step(self, loss: float) -> None:
        self._total, self.steps = self._total + loss, self.steps + 1
        if self._bar is not None:
            self._bar.set_postfix_str(self._summary(), refresh=False)
            self._bar.update()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()
        elif self._shown and self.steps:
            print(f"{self._title}: {self.steps} steps, {self._summary()}", file=sys.stderr)
