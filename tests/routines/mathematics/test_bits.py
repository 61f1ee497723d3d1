from tests.harness import Case, cases, sample

BITS, BYTES = sample(27, 11, dtype=bool), sample(5, 3, dtype="u1")


@cases(
    Case("(np.packbits(a), np.packbits(a, 0, 'little'), np.packbits(a, -1))", BITS, moves=1),
    Case("(np.unpackbits(a, 0), np.unpackbits(a, -1, -3, 'little'))", BYTES, moves=0),
    Case("np.unpackbits(a, count=130)", BYTES, moves=1),
    Case("np.packbits(a * 1.0)", BITS, moves=0, layouts=["rows"], raises=TypeError),
)
def test_against_numpy(case):
    case.check()
