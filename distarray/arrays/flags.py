"""``x.flags``: what NumPy's own array would report."""

from distarray.graph.sharded import Sharded, blocks_of
from distarray.graph.storage import release
from distarray.layout.strides import is_fortran

_LETTERS = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable", "O": "owndata"}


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
    def owndata(self) -> bool:
        return self._array._base is None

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
        return bool(getattr(self, _LETTERS.get(name, name.lower())))

    def __setitem__(self, name: str, value: bool) -> None:
        setattr(self, _LETTERS.get(name, name.lower()), value)

    def __repr__(self) -> str:
        return "".join(f"  {name.upper()} : {self[name]}\n" for name in _LETTERS.values())
