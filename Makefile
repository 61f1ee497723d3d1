# Every target first sets up $(VENV), with the MPI wheel named by MPI.
PYTHON ?= python3
MPI ?= mpich
VENV ?= $(if $(filter mpich,$(MPI)),.venv,.venv-$(MPI))
RANKS ?= 1 2 3 4
CUDA ?= cuda12

BIN := $(abspath $(VENV))/bin
FLAGS_openmpi := --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 \
	--mca btl self,sm --mca mpi_yield_when_idle 1
MPIRUN := $(BIN)/mpirun $(FLAGS_$(MPI))

# Both launchers end a job that runs for longer than this many seconds.
export MPIEXEC_TIMEOUT ?= 900

.PHONY: demo test test-serial test-mpi test-slow test-stand-in test-cupy-api test-gpu lint stubs bench

demo: $(VENV)/.examples
	$(MPIRUN) -n 2 $(BIN)/python examples/pca.py

test: test-serial test-mpi

test-serial: $(VENV)/.dev
	$(BIN)/python -m pytest -q --serial $(ARGS)

test-mpi: $(VENV)/.dev
	for n in $(RANKS); do \
		$(MPIRUN) -n $$n $(BIN)/python -m pytest -q --with-mpi --ranks $$n $(ARGS) || exit 1; \
	done

test-slow: $(VENV)/.dev
	$(BIN)/python -m pytest -q --serial --slow $(ARGS)

# The GPU code without a GPU: staged through the host, then with device buffers given to MPI.
STAND_IN := PYTHONPATH=$(CURDIR)/tests/stand_in DISTARRAY_DEVICE=cuda
test-stand-in: $(VENV)/.dev
	$(STAND_IN) $(MAKE) test-mpi RANKS=2 ARGS="--layouts rows,columns,replicated,boxes,partial"
	$(STAND_IN) DISTARRAY_CUDA_AWARE=1 $(MAKE) test-mpi RANKS=3 ARGS="tests/arrays tests/backends tests/comm"
	$(STAND_IN) $(MPIRUN) -n 2 $(BIN)/python -m benchmarks.gpu --size 64 --rounds 2
	$(STAND_IN) $(MPIRUN) -n 2 $(BIN)/python -m benchmarks --size 64 --rounds 2 \
		--parts kernels programs --out $(VENV)/benchmark-results

# Real CuPy imports without a GPU. It is kept apart, in the version that the stand-in imitates.
test-cupy-api: $(VENV)/.dev $(VENV)/cupy
	PYTHONPATH=$(abspath $(VENV))/cupy $(BIN)/python -m pytest -q --serial tests/jobs/test_devices.py

$(VENV)/cupy: | $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --target $@ cupy-cuda12x==14.3.0

test-gpu: $(VENV)/.dev $(VENV)/.$(CUDA)
	$(MPIRUN) -n 2 $(BIN)/python -m distarray info --device cuda
	DISTARRAY_DEVICE=cuda MPIEXEC_TIMEOUT=7200 $(MAKE) test-mpi RANKS="1 2"
	$(MPIRUN) -n 2 $(BIN)/python -m benchmarks.gpu --strict

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

stubs: $(VENV)/.dev
	$(BIN)/python -m tests.stubs

bench: $(VENV)/.examples
	$(MPIRUN) -n 2 $(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.examples $(VENV)/.dev $(VENV)/.$(CUDA): $(VENV)/.%: setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$(MPI),$*]"
	touch $@
