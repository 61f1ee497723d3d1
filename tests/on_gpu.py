"""Run the examples, the benchmark and the tests on a GPU, within a budget of time, and sum them up.

It needs no network. The Python that runs it has CuPy and NumPy; what else that lacks comes from a
folder of wheels, which go into a temporary environment.
"""

import argparse
import os
import re
import signal
import site
import subprocess
import sys
import tempfile
import time
import venv
from collections import Counter
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from tests.launcher import ROOT, mpirun

EXAMPLES = ("pca", "kmeans", "heat_equation", "spectral_solver", "poisson", "train_mlp")
SERIAL = ("jobs", "layout", "simulator")
FIRST = "backends|random_programs"
LAYOUTS = {1: "rows,replicated,transposed", 2: "columns,uneven,partial"}
LATE, LACKS, PASSED, FAILED = "out of time", "lacks a package", "passed", "FAILED"
GRACE = 3
"""Seconds between asking a job to end and killing it."""


@dataclass
class Job:
    name: str
    ranks: int
    arguments: tuple
    outcome: str = LATE
    output: str = ""


class Runner:
    def __init__(self, python, out, cores):
        self.python, self.out, self.cores = python, out, cores
        self.launcher = mpirun(python)
        self.env = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            "DISTARRAY_DEVICE": "cuda",
            "OMP_NUM_THREADS": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONUNBUFFERED": "1",
        }

    def log(self, job):
        return self.out / "logs" / (re.sub(r"\W+", "-", f"{job.name}-{job.ranks}") + ".log")

    def start(self, job, folder):
        command = [*self.launcher, "-n", job.ranks, self.python, *job.arguments]
        with open(self.log(job), "w") as log:
            return subprocess.Popen(
                list(map(str, command)),
                env=self.env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def run(self, jobs, until, *, alone=False, folder=ROOT):
        """Run `jobs` in order, as many at a time as there are cores for their ranks."""
        waiting, running = list(jobs), {}
        while (waiting or running) and time.monotonic() < until - GRACE:
            busy = sum(job.ranks for job in running.values())
            if waiting and (not busy or (not alone and busy + waiting[0].ranks <= self.cores)):
                running[self.start(waiting[0], folder)] = waiting[0]
                del waiting[0]
                continue
            time.sleep(0.05)
            for process in [each for each in running if each.poll() is not None]:
                self.judge(running.pop(process), process.returncode)
        for process in running:
            os.killpg(process.pid, signal.SIGTERM)
        for process, job in running.items():
            try:
                process.wait(max(until - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
            self.judge(job, None)

    def judge(self, job, code):
        job.output = self.log(job).read_text(errors="replace")
        lacks = re.search(r"No module named '(?!distarray|tests|cupy|numpy|mpi4py)", job.output)
        if failures(job):
            job.outcome = FAILED
        elif code == 0 or (code == 5 and "pytest" in job.arguments):  # 5: it has no tests.
            job.outcome = PASSED
        elif code is not None:
            job.outcome = LACKS if lacks else FAILED


def failures(job):
    """The tests that failed, on any rank."""
    found = re.findall(r"^(\S+::.*) FAILED\b|^FAILED on rank \d+: (.*::.*)", job.output, re.M)
    return sorted({first or second for first, second in found})


def with_wheels(wheels, folder):
    """A Python that has this one's packages, and those of `wheels`."""
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    inherited = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
    (next(folder.glob("lib/python*/site-packages")) / "outer.pth").write_text("".join(inherited))
    install = "-m pip install --quiet --no-index --no-deps --no-compile --ignore-installed"
    subprocess.run([python, *install.split(), *wheels], check=True)
    return python


def jobs_for_tests(paths, scratch):
    """The backend's and the random programs come first, and then the longest files.

    One rank goes before two, as its job does not end at the first failure.
    """
    files = {
        file.relative_to(ROOT)
        for path in [ROOT / each for each in paths]
        for file in ([path] if path.is_file() else path.rglob("test_*.py"))
    }
    files = [file for file in files if file.parts[1] not in SERIAL]
    pairs = sorted(
        product(files, LAYOUTS),
        key=lambda x: (not re.search(FIRST, str(x[0])), x[1], -(ROOT / x[0]).stat().st_size),
    )
    for number, (file, ranks) in enumerate(pairs):
        options = f"-p pytest_mpi -v --tb=short --with-mpi --ranks {ranks}"
        own = "--layouts", LAYOUTS[ranks], "--basetemp", scratch / str(number)
        yield Job(str(file), ranks, ("-m", "pytest", *options.split(), *own, file))


def summary(shown, others):
    lines = []
    for job in shown:
        lines += [f"== {job.name}, {job.ranks} rank(s): {job.outcome}", job.output.strip()[-3000:]]
    for job in others:
        lacking = re.findall(r"No module named '(\w+)", job.output) * (job.outcome == LACKS)
        if job.outcome in (FAILED, LACKS):
            lines.append(f"{job.outcome}: {job.name}, {job.ranks} rank(s) {' '.join(lacking[:1])}")
            lines += [f"  {name[:150]}" for name in failures(job)[:5]]
    tests = Counter(
        re.findall(r"::.* (PASSED|FAILED|SKIPPED)\b", "".join(j.output for j in others))
    )
    for what, counts in (("tests", tests), ("jobs", Counter(j.outcome for j in shown + others))):
        lines.append(f"{what}: " + ", ".join(f"{n} {kind.lower()}" for kind, n in counts.items()))
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.on_gpu", description=__doc__)
    parser.add_argument("paths", nargs="*", help="run these tests, and no example or benchmark")
    parser.add_argument("--wheels", type=Path, help="a folder of wheels to install")
    parser.add_argument("--budget", type=float, default=540, help="seconds")
    parser.add_argument("--out", type=Path, default="gpu-results", help="for the summary and logs")
    parser.add_argument("--size", type=int, default=16384, help="of the benchmark's matrices")
    args, start = parser.parse_args(), time.monotonic()
    wheels = sorted(args.wheels.glob("*.whl")) if args.wheels else []
    if args.wheels and not wheels:
        parser.error(f"{args.wheels} holds no wheels; `make gpu-wheels` fetches them")
    if missing := [path for path in args.paths if not (ROOT / path).exists()]:
        parser.error(f"no such tests: {' '.join(missing)}")
    (args.out / "logs").mkdir(parents=True, exist_ok=True)

    def after(share):
        return start + share * args.budget

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        python = with_wheels(wheels, scratch / "env") if wheels else Path(sys.executable)
        runner = Runner(python, args.out, len(os.sched_getaffinity(0)))
        info = Job("info", 2, ("-m", "distarray", "info", "--device", "cuda"))
        runner.run([info], after(1))
        examples = [Job(name, 2, (ROOT / "examples" / f"{name}.py",)) for name in EXAMPLES]
        timed = [Job("benchmark", n, ("-m", "benchmarks.gpu", "--size", args.size)) for n in (1, 2)]
        examples, timed = ([], []) if args.paths else (examples, timed)
        tests = list(jobs_for_tests(args.paths or ["tests"], scratch))
        if info.outcome == PASSED:
            runner.run(examples, after(0.2), folder=scratch)
            runner.run(timed, after(0.4), alone=True)
            runner.run(tests, after(1))
        else:
            examples = timed = tests = []
    report = summary([info, *timed], examples + tests)
    (args.out / "summary.txt").write_text(report + "\n")
    print(report)
    failed = FAILED in [job.outcome for job in examples + timed + tests]
    sys.exit(failed or not any(job.outcome == PASSED for job in tests))


if __name__ == "__main__":
    main()
