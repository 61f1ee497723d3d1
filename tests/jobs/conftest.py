"""Run a module's `crowd.job`s several at a time."""

from concurrent.futures import ThreadPoolExecutor

import pytest

_AT_ONCE = 5


@pytest.fixture(scope="module")
def _outcomes(request, tmp_path_factory):
    chosen = [item.function for item in request.session.items if item.module is request.module]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        yield {
            test: pool.submit(test.job.run, tmp_path_factory.mktemp("job"))
            for test in chosen
            if hasattr(test, "job")
        }


@pytest.fixture
def done(request, _outcomes):
    """The finished job of this test, with `at` to name its lines."""
    outcome = _outcomes[request.function].result()
    outcome.at = request.function.job.at
    print(outcome.stdout, outcome.stderr)
    return outcome
