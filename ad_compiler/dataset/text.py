"""From strings to tokens, and from tokens to numbers."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ad_compiler.dataset.pipeline import Dataset
from ad_compiler.dataset.transforms import Transform

__all__ = ["Lookup", "PythonTokenizer", "Vocab"]


class PythonTokenizer(Transform):
    def __init__(self, tokenizer: Callable[[str], Sequence[str]]) -> None:
        self.tokenizer = tokenizer

    def __call__(self, text: Any) -> Any:
        content = np.asarray(text).item()
        tokens = self.tokenizer(content.decode() if isinstance(content, bytes) else content)
        return np.array(tokens, str)


class Vocab:
    """A number for each token. One that it lacks has the number -1."""

    def __init__(self, word_dict: Mapping[str, int]) -> None:
        self._ids = dict(word_dict)
        self._tokens = {number: token for token, number in self._ids.items()}

    @classmethod
    def from_dict(cls, word_dict: Mapping[str, int]) -> Vocab:
        return cls(word_dict)

    @classmethod
    def from_list(
        cls,
        word_list: Sequence[str],
        special_tokens: Sequence[str] | None = None,
        special_first: bool = True,
    ) -> Vocab:
        special = special_tokens or ()
        tokens = [*special, *word_list] if special_first else [*word_list, *special]
        if twice := [token for token, count in collections.Counter(tokens).items() if count > 1]:
            raise ValueError(f"the token {twice[0]!r} is listed twice")
        return cls({token: number for number, token in enumerate(tokens)})

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        columns: Any = None,
        freq_range: tuple[int | None, int | None] | None = None,
        top_k: int | None = None,
        special_tokens: Sequence[str] | None = None,
        special_first: bool = True,
    ) -> Vocab:
        """The most frequent tokens come first, and equally frequent ones in sorted order."""
        counts: collections.Counter[str] = collections.Counter()
        for row in dataset.create_tuple_iterator(columns, output_numpy=True):
            for tokens in row:
                if tokens.dtype.kind != "U":
                    raise TypeError(f"`columns` must hold strings, not {tokens.dtype}")
                counts.update(tokens.ravel().tolist())
        least, most = freq_range or (None, None)
        words = [
            token
            for token in sorted(counts, key=lambda token: (-counts[token], token))
            if (least or 0) <= counts[token] <= (most or math.inf)
            and token not in (special_tokens or ())
        ]
        return cls.from_list(words[:top_k], special_tokens, special_first)

    def vocab(self) -> dict[str, int]:
        return dict(self._ids)

    def tokens_to_ids(self, tokens: Any) -> Any:
        ids = [self._ids.get(token, -1) for token in np.ravel(tokens).tolist()]
        return ids[0] if len(ids) == 1 else ids

    def ids_to_tokens(self, ids: Any) -> Any:
        tokens = [self._tokens.get(number, "") for number in np.ravel(ids).tolist()]
        return tokens[0] if len(tokens) == 1 else tokens


class Lookup(Transform):
    def __init__(
        self, vocab: Vocab, unknown_token: str | None = None, data_type: Any = np.int32
    ) -> None:
        self._ids, self.data_type = vocab.vocab(), data_type
        if unknown_token is not None and unknown_token not in self._ids:
            raise ValueError(f"the `unknown_token` {unknown_token!r} is not in the vocabulary")
        self._unknown = None if unknown_token is None else self._ids[unknown_token]

    def __call__(self, tokens: Any) -> Any:
        words = np.ravel(tokens).tolist()
        ids = [self._ids.get(word, self._unknown) for word in words]
        if None in ids:
            word = words[ids.index(None)]
            raise ValueError(f"{word!r} is not in the vocabulary, and there is no `unknown_token`")
        return np.array(ids, self.data_type).reshape(np.shape(tokens))
