"""Objects as bytes. One that cannot be pickled still travels, as an error for all to raise."""

import pickle
from typing import Any

_REFUSAL = b"!"
"""No pickle starts with this."""


def seal(value: Any, rank: int) -> bytes:
    """The bytes that stand for `value`, which `rank` has."""
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return _REFUSAL + f"rank {rank} cannot send its value: {error}".encode()


def check_seal(data: Any) -> None:
    """Raise if the value for which the array of bytes `data` stands could not be pickled."""
    if data[0] == _REFUSAL[0]:
        raise pickle.PicklingError(data[1:].tobytes().decode())


def unseal(data: Any) -> Any:
    """The value for which the array of bytes `data` stands."""
    check_seal(data)
    return pickle.loads(data.data)


def unseal_all(data: Any, starts: Any) -> list[Any]:
    """The values whose bytes lie end to end in `data`, from `starts` on."""
    edges = [*starts.tolist(), len(data)]
    for k in (data[starts] == _REFUSAL[0]).nonzero()[0]:
        check_seal(data[edges[k] : edges[k + 1]])
    return list(map(pickle.loads, map(data.data.__getitem__, map(slice, edges, edges[1:]))))
