import csv
import datetime
import glob
import gzip
import logging
import os
import pickle
import random
import shutil
import sys
import tempfile
import time
import uuid
import warnings
import zipfile
from pathlib import Path
from timeit import default_timer

import numpy as np
from checks import agreed, show

big, little = np.arange(3000.0).reshape(100, 30), np.arange(4.0)
print("arguments", sys.argv, __name__, file=sys.stderr)
warnings.warn("once", stacklevel=1)
show(input("name? "), input(), sys.stdin.read())

# Ranks stay in step.
agreed([hash("text"), list({"a", "b", "c", "d"}), random.random(), random.Random().random()])
agreed([np.random.rand(), np.random.default_rng().random(), np.random.RandomState().rand()])
agreed(
    [time.time(), time.perf_counter_ns(), default_timer(), datetime.datetime.now(), uuid.uuid4()]
)
assert len({np.random.default_rng().random() for _ in range(3)}) == 3
began = time.perf_counter()
while time.perf_counter() - began < 0.02:
    big.sum()

# Folders.
for turn in range(3):
    if not os.path.exists("out"):
        os.mkdir("out")
    Path("out/deep/er").mkdir(parents=True)
    Path("out/deep/mark").touch(exist_ok=False)
    show(sorted(glob.glob("out/**", recursive=True)), sorted(map(str, Path("out").rglob("*"))))
    shutil.rmtree("out/deep")
    with open("out/log.txt", "a") as log:
        show(log.tell())
        print("turn", turn, big, file=log)
    show(Path("out/log.txt").read_text().count("turn"), os.path.getsize("out/log.txt"))
for attempt in (
    lambda: os.mkdir("out"),
    lambda: open("out/log.txt", "x"),
    lambda: open("a/b", "w"),
):
    try:
        attempt()
    except OSError as error:
        show(type(error), error)

# Files, read back at once: also while they are still open.
with open("out/growing.txt", "w") as file:
    for _ in range(3):
        file.write("line\n")
        file.flush()
        show(file.name, file.mode, len(Path("out/growing.txt").read_text()))
with open("out/growing.txt", "r+") as file:
    show(file.readline())
    file.seek(0, os.SEEK_END)
    file.write("end")
    file.seek(0)
    show(file.read())
open("out/unclosed.txt", "w").write("dropped")
os.rename("out/unclosed.txt", "out/renamed.txt")
shutil.copy("out/renamed.txt", "out/copy.txt")
os.remove("out/renamed.txt")
show(Path("out/copy.txt").read_text(), sorted(os.listdir("out")))
with open("out/table.csv", "w", newline="") as file:
    csv.writer(file).writerows(big[:3])
with open("out/arrays.pickle", "wb") as file:
    pickle.dump({"big": big, "little": little}, file)
with open("out/arrays.pickle", "rb") as file:
    show(pickle.load(file))
with gzip.GzipFile("out/text.gz", "wb", mtime=0) as file:
    file.write(big.tobytes())
with zipfile.ZipFile("out/archive.zip", "w") as archive:
    archive.writestr(zipfile.ZipInfo("name"), "content")
with zipfile.ZipFile("out/archive.zip") as archive:
    show(archive.read("name"))
logging.basicConfig(filename="out/logging.txt", format="%(message)s")
logging.warning("logged %s", big[0, 1])
with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(suffix=".npy") as file:
    for path in (os.path.join(folder, "x.npy"), file.name):
        np.save(path, big)
        show(np.load(path)[-1, -1])
    np.savez(f"{folder}/both", big=big, little=little)
    show(np.load(f"{folder}/both.npz")["big"])

for name, array in {"big": big, "little": little}.items():
    np.save(f"out/{name}.data", array)
    np.savetxt(f"out/{name}.txt", array, fmt="%g")
    array.tofile(f"out/{name}.raw")
    with open(f"out/{name}.open", "ab") as file:
        np.savetxt(file, array, fmt="%d")
        np.save(file, array)
    show(np.load(f"out/{name}.data.npy"), np.loadtxt(f"out/{name}.txt"))
    show(np.fromfile(f"out/{name}.raw"))

# Only the last rank's block divides by zero.
inverse = 1 / (big - 2999)
show(inverse.max())
