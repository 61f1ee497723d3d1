# Every target first sets up $(VENV), with the MPI wheel named by MPI.
PYTHON ?= python3
MPI ?= mpich
VENV ?= $(if $(filter mpich,$(MPI)),.venv,.venv-$(MPI))
RANKS ?= 1 2 3 4
NEWEST_PYTHON ?= 3.15
EXTRA ?= dev

BIN := $(abspath $(VENV))/bin
FLAGS_openmpi := --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 \
	--mca btl self,sm --mca mpi_yield_when_idle 1
# Python compiles the few modules that are imported sooner than pip compiles them all.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
MPIRUN := $(BIN)/mpirun $(FLAGS_$(MPI))

# Both launchers end a job that runs for longer than this many seconds.
export MPIEXEC_TIMEOUT ?= 900

# Without cached bytecode, each rank of each job would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

ENGINE_TESTS := tests/arrays tests/backends tests/comm tests/graph tests/programs \
	tests/test_pitfalls.py tests/test_random_programs.py
COMPILED_TESTS := tests/graph/test_deferral.py tests/test_random_programs.py
LOOPING_TESTS := tests/scipy/test_solvers.py tests/autodiff/test_transforms.py

.PHONY: demo test test-all test-matrix test-serial test-mpi test-deferred test-compiled \
	test-newest test-oldest test-arm test-hosts test-slow test-simulator simulate-mpi \
	simulate-serial test-torch test-gpu gpu-wheels lint stubs bench

demo: $(VENV)/.examples
	$(MPIRUN) -n 2 $(BIN)/python examples/pca.py

test:
	$(MAKE) test-mpi RANKS=2 ARGS="--sample 1"
	$(MAKE) test-mpi RANKS=3 ARGS="tests/comm tests/test_pitfalls.py"
	$(MAKE) test-serial ARGS="--part 1/2"

test-all:
	$(MAKE) test-mpi RANKS=2 ARGS=--thorough
	$(MAKE) test-mpi RANKS="$(filter-out 2,$(RANKS))"
	$(MAKE) test-deferred ARGS="--sample 4"
	$(MAKE) test-compiled
	$(MAKE) test-serial ARGS=--thorough

# All that CI takes a sample of.
test-matrix:
	$(MAKE) lint test-all test-hosts test-simulator test-torch test-oldest
	$(MAKE) test-all test-hosts MPI=openmpi
	$(MAKE) test-newest ARGS=--thorough

test-serial: $(VENV)/.dev
	$(BIN)/python -m pytest -q --serial $(ARGS)

test-mpi: $(VENV)/.$(EXTRA)
	for n in $(RANKS); do \
		$(MPIRUN) -n $$n $(BIN)/python -m pytest -q --with-mpi --ranks $$n $(ARGS) || exit 1; \
	done

test-deferred:
	$(MAKE) test-mpi RANKS=2 ARGS="--defer-all $(ARGS)"

test-compiled:
	$(MAKE) test-mpi RANKS=2 ARGS="--compile-all $(COMPILED_TESTS) $(ARGS)"
	$(MAKE) test-mpi RANKS=2 ARGS="--defer-all --compile-all --sample 1 $(LOOPING_TESTS) $(ARGS)"

# The engine leans on the interpreter's reference counts and frames, so it meets the newest too.
test-newest:
	$(MAKE) test-mpi VENV=.venv-newest EXTRA=test RANKS=2 ARGS="$(ENGINE_TESTS) $(ARGS)"

.venv-newest/bin/python:
	micromamba create --yes --quiet --prefix ./.venv-newest --channel conda-forge \
		python=$(NEWEST_PYTHON) pip

# Each package that setup.cfg gives a floor is installed at that floor.
test-oldest:
	$(MAKE) test-mpi VENV=.venv-oldest EXTRA=oldest RANKS=2
	$(MAKE) test-compiled VENV=.venv-oldest EXTRA=oldest ARGS=

$(VENV)/.oldest: setup.cfg | $(VENV)/bin/python
	sed -nE 's/^ +([A-Za-z0-9_-]+)>=([0-9.]+).*/\1==\2/p' setup.cfg > $(VENV)/floors.txt
	$(INSTALL) --constraint $(VENV)/floors.txt --editable ".[$(MPI),test,io,xarray]" matplotlib
	touch $@

# The compiled tier on an emulated ARM64 processor. It needs Debian's apt, but no root.
test-arm: .venv-arm/root/proc/cpuinfo
	tests/arm/python.sh .venv-arm -m pytest -q --with-mpi --ranks 1 \
		tests/graph/test_tiers.py tests/graph/test_folds.py $(ARGS)

.venv-arm/root/proc/cpuinfo:
	PYTHON=$(PYTHON) tests/arm/install.sh .venv-arm

# Two hosts are made of namespaces. Without root these tests are skipped, and say so.
test-hosts: $(VENV)/.dev
	$(BIN)/python -m pytest -q -rs --serial --slow tests/jobs/test_hosts.py $(ARGS)

test-slow: $(VENV)/.dev
	$(BIN)/python -m pytest -q --serial --slow $(ARGS)

# The real CuPy without a GPU: staged through the host, then with device buffers given to MPI.
test-simulator:
	$(MAKE) simulate-mpi RANKS=2 ARGS="--sample 2"
	DISTARRAY_CUDA_AWARE=1 $(MAKE) simulate-mpi RANKS=2 ARGS="--sample 1"
	DISTARRAY_CUDA_AWARE=1 $(MAKE) simulate-mpi RANKS=3 ARGS=tests/comm
	$(MAKE) simulate-serial ARGS=tests/jobs/test_devices.py

simulate-mpi simulate-serial: simulate-%: $(VENV)/cupy
	PYTHONPATH=$(CURDIR)/tests/simulator/startup:$(CURDIR):$(abspath $(VENV))/cupy \
		DISTARRAY_DEVICE=cuda $(MAKE) test-$*

# CuPy looks for the headers of CUDA's runtime. NVRTC compiles our own kernels for a real GPU.
$(VENV)/cupy: | $(VENV)/.dev
	$(INSTALL) --no-deps --target $@ cupy-cuda13x==14.2.0 cuda-pathfinder \
		"nvidia-cuda-runtime==13.0.*" "nvidia-cuda-nvrtc==13.0.*"

# PyTorch is large, so it is kept apart from the other tests.
test-torch: RANKS = 3 4
test-torch: $(VENV)/torch
	PYTHONPATH=$(abspath $(VENV))/torch $(MAKE) test-mpi RANKS="$(RANKS)" ARGS=tests/test_torch.py

$(VENV)/torch: | $(VENV)/bin/python
	$(INSTALL) --target $@ torch==2.13.0

# These two need no $(VENV). PYTHON has CuPy; WHEELS has what it lacks, and needs no network.
test-gpu:
	$(PYTHON) -m tests.on_gpu $(if $(WHEELS),--wheels $(WHEELS)) $(if $(OUT),--out $(OUT)) \
		$(if $(BUDGET),--budget $(BUDGET)) $(ARGS)

# Without --no-deps, these libraries would bring a NumPy of their own.
gpu-wheels: DOWNLOAD = $(PYTHON) -m pip download --quiet --only-binary :all: \
	--dest $(or $(WHEELS),$(error say where: WHEELS=folder)) \
	$(if $(GPU_PYTHON),--python-version $(GPU_PYTHON))
gpu-wheels:
	$(DOWNLOAD) mpich "mpi4py>=4.1,<5" "pytest>=9" pytest-mpi hypothesis threadpoolctl tqdm
	$(DOWNLOAD) --no-deps ml_dtypes netCDF4 cftime zarr numcodecs donfig google-crc32c msgspec

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

stubs: $(VENV)/.dev
	$(BIN)/python -m tests.stubs

bench: $(VENV)/.examples
	$(MPIRUN) -n 2 $(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.examples $(VENV)/.dev $(VENV)/.test: $(VENV)/.%: setup.cfg | $(VENV)/bin/python
	$(INSTALL) --editable ".[$(MPI),$*]"
	touch $@

%/bin/python:
	$(PYTHON) -m venv $*
