"""Plain NumPy programs for `benchmarks.runner`. Prints each one's least time and its result."""

import json
import sys
import time

import numpy as np


def heat(n, steps):
    u = np.zeros((n, n))
    u[0] = 1
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u.sum()


def gravity(n, steps):
    x = np.sin(np.arange(3.0 * n)).reshape(n, 3)
    v = np.zeros_like(x)
    for _ in range(steps):
        d = x[None, :, :] - x[:, None, :]
        v += 1e-4 * (d * ((d**2).sum(2) + 0.1)[:, :, None] ** -1.5).sum(1)
        x += 1e-2 * v
    return (x * x).sum()


def lorenz(steps):
    def slope(s):
        return np.array([10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]])

    s, h = np.ones(3), 1e-3
    for _ in range(steps):
        a = slope(s)
        b = slope(s + h / 2 * a)
        c = slope(s + h / 2 * b)
        s = s + h / 6 * (a + 2 * b + 2 * c + slope(s + h * c))
    return s.sum()


def ising(n, flips):
    np.random.seed(0)
    s = np.ones((n, n), int)
    for _ in range(flips):
        i, j = np.random.randint(n), np.random.randint(n)
        cost = 2 * s[i, j] * (s[i - 1, j] + s[(i + 1) % n, j] + s[i, j - 1] + s[i, (j + 1) % n])
        if np.random.random() < np.exp(-cost / 3):
            s[i, j] *= -1
    return s.sum()


def network(steps):
    rng = np.random.default_rng(0)
    x, w, v = rng.normal(size=(64, 16)), rng.normal(size=(16, 32)), np.zeros((32, 1))
    y = np.sin(x[:, :1])
    for _ in range(steps):
        h = np.tanh(x @ w)
        error = (h @ v - y) / len(x)
        w -= 0.05 * x.T @ (error @ v.T * (1 - h * h))
        v -= 0.05 * h.T @ error
    return v.sum()


def recurrence(n):
    u = np.ones(n)
    for i in range(1, n):
        u[i] = 0.5 * u[i - 1] + u[i]
    return u.sum()


def seidel(n, rows):
    u = np.ones((n, n))
    u[0] = 0
    for i in range(1, rows):
        for j in range(1, n - 1):
            u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u.sum()


def cholesky(n, rows):
    a = np.ones((n, n)) + n * np.eye(n)
    for i in range(rows):
        for j in range(i):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))
    return a.sum()


def blend(n, steps):
    a, b = np.linspace(0, 1, n), np.ones(n)
    for _ in range(steps):
        b = 0.5 * b + a * a
    return b.sum()


PROGRAMS = {
    "small": {
        "heat, 50 x 50": lambda: heat(50, 200),
        "gravity, 20 bodies": lambda: gravity(20, 100),
        "Runge-Kutta, 3 equations": lambda: lorenz(200),
        "Ising, 32 x 32": lambda: ising(32, 600),
        "network, 64 samples": lambda: network(100),
        "Gauss-Seidel, 200 x 200": lambda: seidel(200, 20),
        "Cholesky, 200 x 200": lambda: cholesky(200, 64),
    },
    "picking": {
        "recurrence, 200,000": lambda: recurrence(200_000),
        "Ising, 512 x 512": lambda: ising(512, 6000),
        "Gauss-Seidel, 600 x 600": lambda: seidel(600, 80),
        "Cholesky, 600 x 600": lambda: cholesky(600, 200),
    },
    "large": {
        "heat, 1500 x 1500": lambda: heat(1500, 40),
        "gravity, 700 bodies": lambda: gravity(700, 3),
        "blend, 4,000,000": lambda: blend(4_000_000, 20),
    },
}


def timed(program, rounds):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        result = float(program())
        times.append(time.perf_counter() - start)
    return min(times), result


if __name__ == "__main__":
    count, *kinds = sys.argv[1:]
    results = {name: timed(f, int(count)) for kind in kinds for name, f in PROGRAMS[kind].items()}
    sys.stdout.write(json.dumps(results) + "\n")
