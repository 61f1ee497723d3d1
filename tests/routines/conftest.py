"""While the routines are tested, each collective is traced back to the code that asked for it."""

import sys
from pathlib import Path

import pytest

import distarray as da
from distarray.supervision.ledger import Ledger

PACKAGE = Path(da.__file__).parent
_SENDING = (str(PACKAGE / "comm"), str(PACKAGE / "supervision"))
_ROUTINES = str(PACKAGE / "routines")


@pytest.fixture(autouse=True)
def _routines_leave_communication_to_the_primitives(monkeypatch):
    enter = Ledger.enter

    def checking(*args, **kwargs):
        frame = sys._getframe(1)
        # `on_root` is public, and needs no communicator of its caller.
        while frame.f_code.co_filename.startswith(_SENDING) and frame.f_code.co_name != "on_root":
            frame = frame.f_back
        where = frame.f_code.co_filename
        assert not where.startswith(_ROUTINES), f"a routine sends, at {where}:{frame.f_lineno}"
        return enter(*args, **kwargs)

    monkeypatch.setattr(Ledger, "enter", checking)
