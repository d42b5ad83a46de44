"""What a function learns of its case."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from . import _abi


class Skip(Exception):
    """Raise it to decline a case. Its row is skipped, with your reason."""


def typed(text: str) -> int | float | str:
    if text.isdecimal():
        return int(text)
    return float(text) if text[:1].isdecimal() else text


class Case(Mapping[str, Any]):
    """All of the family's keys, as `case["rows"]` or `case.rows`. Sizes are integers. Each case has one such object."""

    def __init__(self, call: _abi.Call) -> None:
        self.name: str = call.name.decode()
        self.stream: int = call.stream or 0
        """The cudaStream_t that all work goes on; 0 on the CPU."""
        self.device = f"cuda:{call.tensors[0].device_id}" if self.stream else "cpu"
        self.threads: int = call.threads
        self._at_the_end = ExitStack()
        self._keys = {call.keys[i].decode(): typed(call.values[i].decode()) for i in range(call.key_count)}

    def __getitem__(self, key: str) -> Any:
        return self._keys[key]

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._keys:
            raise AttributeError(f"the case has no key {key}")
        return self._keys[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<layerbench.Case {self.name}>"
