import distarray as da
from tests.stubs.usage import program


def test_what_the_stubs_call_distributed_is_so():
    assert {type(result) for result in program()} == {da.DistArray}
