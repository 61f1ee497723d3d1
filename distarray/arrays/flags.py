"""``x.flags``: what NumPy's own array would report."""

from distarray.graph.sharded import Sharded, blocks_of
from distarray.graph.storage import release
from distarray.layout.strides import is_fortran

_LETTERS = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable", "O": "owndata"}
_NAMES = _LETTERS | {"A": "aligned", "X": "writebackifcopy"}
_NAMES |= {"B": "behaved", "CA": "carray", "FA": "farray"}


class Flags:
    """The flags of the global array. They say nothing of how its blocks lie in memory."""

    aligned = True
    writebackifcopy = False

    def __init__(self, array: Sharded) -> None:
        self._array = array

    @property
    def c_contiguous(self) -> bool:
        return self._array._strides is None

    contiguous = c_contiguous

    @property
    def f_contiguous(self) -> bool:
        return is_fortran(self._array.shape, self._array._strides)

    fortran = f_contiguous

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    @property
    def forc(self) -> bool:
        return self.f_contiguous or self.c_contiguous

    @property
    def behaved(self) -> bool:
        return self.writeable

    @property
    def carray(self) -> bool:
        return self.behaved and self.c_contiguous

    @property
    def farray(self) -> bool:
        return self.behaved and self.fnc

    @property
    def owndata(self) -> bool:
        return self._array._base is None and not self._array._is_moved_view

    @property
    def writeable(self) -> bool:
        return self._array._writeable

    @writeable.setter
    def writeable(self, allowed: bool) -> None:
        array = self._array
        if allowed and array._base is not None and not array._base._writeable:
            raise ValueError("cannot set WRITEABLE flag to True of this array")
        release(array)
        for block in blocks_of(array):
            array._mesh._backend.freeze(block, not allowed)
        array._writeable = bool(allowed)

    def __getitem__(self, name: str) -> bool:
        if not hasattr(self, attribute := _NAMES.get(name, name.lower())):
            raise KeyError("Unknown flag")
        return bool(getattr(self, attribute))

    def __setitem__(self, name: str, value: bool) -> None:
        setattr(self, _NAMES.get(name, name.lower()), value)

    def __eq__(self, other: object) -> bool:
        return all([self[name] == getattr(other, name, None) for name in _LETTERS.values()])

    def __repr__(self) -> str:
        return "".join(f"  {name.upper()} : {self[name]}\n" for name in _LETTERS.values())
