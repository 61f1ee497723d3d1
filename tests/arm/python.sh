#!/bin/bash
# python.sh FOLDER ARGUMENTS...: run the Python that `install.sh` put there, on an emulated Neoverse N1.
folder=$(realpath "$1")
shift
export PYTHONHOME=$folder/root/usr PYTHONPATH=$folder/site:$PWD OPENBLAS_NUM_THREADS=1
MPI4PY_LIBMPI=$(echo "$folder"/mpich/*.data/data/lib/libmpi.so.12)
export MPI4PY_LIBMPI
exec "$folder/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$folder/root" \
    "$(realpath "$folder/root/usr/bin/python3")" "$@"
