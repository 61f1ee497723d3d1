# Every target first sets up $(VENV), with the MPI wheel named by MPI.
PYTHON ?= python3
MPI ?= mpich
VENV ?= $(if $(filter mpich,$(MPI)),.venv,.venv-$(MPI))
RANKS ?= 1 2 3 4

BIN := $(abspath $(VENV))/bin
FLAGS_openmpi := --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 \
	--mca btl self,sm --mca mpi_yield_when_idle 1
MPIRUN := $(BIN)/mpirun $(FLAGS_$(MPI))

# Both launchers end a job that runs for longer than this many seconds.
export MPIEXEC_TIMEOUT ?= 900

.PHONY: demo test test-serial test-mpi test-slow lint bench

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

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.examples
	OMP_NUM_THREADS=1 $(MPIRUN) -n 2 $(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.examples $(VENV)/.dev: $(VENV)/.%: setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$(MPI),$*]"
	touch $@
