import pytest

from distarray import LaunchError
from distarray.backends.awareness import detect_support


@pytest.mark.parametrize(
    ("library", "query", "environment", "direct"),
    [
        ("Open MPI v5.0.1", True, {}, True),
        ("Open MPI v5.0.1", False, {}, False),
        ("Open MPI v4.1.6", True, {}, False),
        ("MPICH Version: 4.2", True, {}, True),
        ("MPICH Version: 3.4", None, {"MPIR_CVAR_ENABLE_GPU": "1"}, False),
        ("MPI VERSION : CRAY MPICH version 8.1", True, {}, False),
        ("MPI VERSION : CRAY MPICH version 8.1", None, {"MPICH_GPU_SUPPORT_ENABLED": "1"}, True),
        ("MVAPICH2 Version : 2.3.7", None, {"MV2_USE_CUDA": "1"}, True),
        ("MVAPICH2 Version : 2.3.7", None, {"MV2_USE_CUDA": "0"}, False),
        ("Intel(R) MPI Library 2021.14", None, {"I_MPI_OFFLOAD": "1"}, False),
        ("Intel(R) MPI", None, {"I_MPI_OFFLOAD": "1", "I_MPI_OFFLOAD_MODE": "cuda"}, True),
        ("Open MPI v5.0.1", True, {"DISTARRAY_CUDA_AWARE": "0"}, False),
        ("Another", None, {"DISTARRAY_CUDA_AWARE": "1"}, True),
    ],
)
def test_only_a_clear_yes_counts(library, query, environment, direct):
    assert detect_support(library, query, environment).direct == direct


def test_an_unclear_override_is_refused():
    with pytest.raises(LaunchError, match="1 or 0"):
        detect_support("MPICH", None, {"DISTARRAY_CUDA_AWARE": "maybe"})
