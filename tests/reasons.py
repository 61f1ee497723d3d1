"""Why a case may move as much as a gather would. It says so with its bound: ``moves=SORT(5)``."""

from functools import partial


class Excused(float):
    """A bound on traffic, with the reason `why` it is so high."""

    def __new__(cls, why, moves):
        bound = super().__new__(cls, moves)
        bound.why = why
        return bound


def _reason(why):
    return partial(Excused, why)


SEVERAL = _reason("the case makes several calls, each of which moves the operands")
LARGER = _reason("the result is larger than the operands")
INDICES = _reason("an element travels with its 8-byte position, to its owner or back")
SORT = _reason("a sample sort sends samples, then keys and often positions, and evens them out")
TRANSPOSES = _reason(
    "a transform transposes complex values, three times or more for an axis that stays cut"
)
PADDED = _reason("transforms run on complex arrays that are padded to a longer length")
PANELS = _reason("each panel of a factorisation goes to the ranks that it updates, for every step")
ITERATIONS = _reason("each of many iterations moves a vector; another test bounds a single one")
ENTRIES = _reason(
    "a sparse entry travels with its row and column, and the case first builds its matrices"
)
SEAMS = _reason("the array is so small that what lies at the seams is as much as the whole")
WHOLE = _reason("the result holds all elements on every rank")
