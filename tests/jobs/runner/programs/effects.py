"""The script is one process: its files, children, threads, signals and warnings are Python's."""

import atexit
import hashlib
import mmap
import multiprocessing
import os
import pickle
import signal
import sqlite3
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
from checks import attempt, show, spread

atexit.register(lambda: show("at exit", (last * 2).sum()))
variables = dict(os.environ)
big = np.arange(3000.0).reshape(100, 30)
spread(big)
print("arguments", sys.argv, __name__, file=sys.stderr)
show(input("name? "), input(), sys.stdin.read())
assert dict(os.environ) == variables

# Files, a database and other programs.
subprocess.run("echo once >> log.txt", shell=True, check=True)
with sqlite3.connect("results.db") as database:
    database.execute("create table results(value)")
    database.execute("insert into results values(?)", (big.sum(),))
    show(database.execute("select * from results").fetchall())
for name, array in {"big": big + 0, "little": np.arange(4.0)}.items():
    np.save(f"{name}.data", array)
    np.savetxt(f"{name}.txt", array, fmt="%g")
    array.tofile(f"{name}.raw")
    with open(f"{name}.open", "ab") as file:
        file.write(array)
        pickle.dump({"array": array * 2, "function": np.zeros}, file)
    show(np.load(f"{name}.data.npy"), np.loadtxt(f"{name}.txt"), np.fromfile(f"{name}.raw"))
    show(hashlib.md5(array + 1).hexdigest())
with sqlite3.connect("results.db") as database, open("rows.raw", "w+b") as file:
    database.executemany("insert into results values(?)", ((big + k,) for k in range(2)))
    show(database.execute("select length(value) from results").fetchall()[1:])
    file.writelines(big * k for k in range(3))
    file.writelines([b"a", *[np.ones(2)] * 40, big + 1])
    file.flush()
    with mmap.mmap(file.fileno(), big.nbytes) as mapped:
        mapped[:] = big - 1
        memoryview(mapped)[:1000] = np.ones(1000, np.uint8)
for owner in (np.zeros(3000), np.frombuffer(bytearray(24000))):
    owner.tobytes()
    show(owner[:3].base is owner, owner[1:][:3].base is owner, owner[1:].base is owner)


# Threads and worker processes.
def weigh(k):
    return (shared * k + np.ones(999)).sum()


shared = np.arange(999.0)
with ThreadPoolExecutor(3) as threads:
    show(list(threads.map(weigh, range(30))))
shared = np.arange(999.0)
spread(shared)
with multiprocessing.get_context("fork").Pool(2) as pool:
    show(pool.map(weigh, range(3)), pool.apply(np.sum, (big * 2,)))
table = cloudpickle.dumps(lambda x: np.zeros(3)[:, None] - np.array(x))
loader = "import pickle, sys; print(pickle.load(sys.stdin.buffer)([1, 2]).sum())"
show(subprocess.run([sys.executable, "-c", loader], input=table, capture_output=True).stdout)


# A signal's handler may raise, and use the arrays.
def ring(number, frame):
    raise TimeoutError(counter.min() == counter.max())


counter = np.zeros(999)
signal.signal(signal.SIGALRM, ring)
signal.setitimer(signal.ITIMER_REAL, 0.05)
try:
    while True:
        counter += 1
        counter.sum()
except TimeoutError as error:
    show(error, counter.min() == counter.max(), signal.getsignal(signal.SIGALRM) is ring)

# Only the last rank's block divides by zero.
with np.errstate(divide="raise"):
    attempt(lambda: 1 / np.arange(-998.0, 1))
with warnings.catch_warnings(record=True) as seen:
    warnings.simplefilter("always")
    np.sqrt(np.arange(997.0, -2, -1))
    warnings.simplefilter("error")
    attempt(lambda: np.log(np.arange(998.0, -1, -1)))
show([(str(each.message), each.lineno) for each in seen])
last = 1 / np.arange(-998.0, 1)
show(last.max())


# Each expression is evaluated once.
class Counted:
    reads = 0

    @property
    def library(self):
        self.reads += 1
        return np


counted = Counted()
show(counted.library.pad(np.ones(999), 1).sum(), counted.reads, threading.main_thread().name)
