"""Train a classifier of digits on a data-parallel by tensor-parallel mesh.

mpirun -n 4 python examples/train_mlp.py

Four ranks make a 2x2 mesh. The losses are those of one rank, up to rounding.
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits

import distarray as da
from distarray import nn
from distarray.parallel import (
    AdamW,
    ColwiseParallel,
    RowwiseParallel,
    ShardedOptimizer,
    parallelize_module,
)

CLASSES = 10


class MLP(nn.Module):
    def __init__(self, features, hidden):
        self.up = nn.Linear(features, hidden)
        self.down = nn.Linear(hidden, CLASSES)

    def forward(self, x):
        return self.down(nn.relu(self.up(x)))

    def loss(self, x, labels):
        return nn.cross_entropy(self(x), labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=100)
    parser.add_argument("--hidden", type=int, default=128)
    parser.add_argument("--tp-size", type=int, help="default: 2 if that divides the ranks, else 1")
    args = parser.parse_args()

    tp_size = args.tp_size or 2 - da.default_mesh().size % 2
    mesh = da.DeviceMesh((-1, tp_size), ("dp", "tp"))
    images, labels = load_digits(return_X_y=True)
    images = images.astype(np.float32) / 16
    rng = np.random.default_rng(0)
    test, train = np.split(rng.permutation(len(images)), [297])

    def batch(rows):
        by_rows = [da.Shard(0), da.Replicate()]
        return [da.distribute(data[rows], mesh, by_rows) for data in (images, labels)]

    model = MLP(images.shape[1], args.hidden)
    parallelize_module(model, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    optimizer = ShardedOptimizer(model.named_parameters(), AdamW(lr=1e-2))
    loss_and_gradients = nn.value_and_grad(model, model.loss)

    da.print(f"{mesh.shape[0]} data-parallel by {mesh.shape[1]} tensor-parallel ranks")
    for epoch in range(1, args.epochs + 1):
        order, total = rng.permutation(train), 0.0
        for start in range(0, len(order), args.batch_size):
            rows = order[start : start + args.batch_size]
            loss, gradients = loss_and_gradients(*batch(rows))
            optimizer.step(gradients)
            total += float(loss) * len(rows)
        da.print(f"epoch {epoch:2}: loss {total / len(order):.5f}")
    x, expected = batch(test)
    da.print(f"test accuracy: {float((model(x).argmax(axis=1) == expected).mean()):.3f}")


if __name__ == "__main__":
    main()
