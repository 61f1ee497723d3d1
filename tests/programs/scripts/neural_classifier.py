"""Train a small network on three spirals by minibatch gradient descent."""

import numpy as np

rng, each, classes = np.random.default_rng(9), 12, 3
X, y = np.zeros((each * classes, 2)), np.repeat(np.arange(classes), each)
for label in range(classes):
    r, angle = np.linspace(0.1, 1, each), np.linspace(4 * label, 4 * label + 3, each)
    X[range(each * label, each * (label + 1))] = np.c_[r * np.sin(angle), r * np.cos(angle)]
X = (X - X.mean(0)) / X.std(0)
shuffled = np.argsort(rng.random(len(X)))
X, y = X[shuffled], y[shuffled]

W1, W2 = rng.uniform(-1, 1, (2, 8)), rng.uniform(-1, 1, (8, classes))
b1, b2 = np.zeros((1, 8)), np.zeros(classes)
losses = []
for inputs, wanted in zip(np.array_split(X, 4), np.array_split(y, 4)):
    hidden = np.maximum(0, inputs.dot(W1) + b1)
    scores = hidden @ W2 + b2
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    error = odds / odds.sum(axis=1)[:, None]
    losses.append(-np.log(error[np.arange(len(wanted)), wanted]).mean())
    error[range(len(wanted)), wanted] -= 1
    back = error @ W2.T
    back[hidden <= 0] = 0
    gradients = inputs.T @ back, back.sum(0, keepdims=True), hidden.T @ error, error.sum(0)
    for parameter, gradient in zip([W1, b1, W2, b2], gradients):
        parameter -= 0.05 * np.clip(gradient, -5, 5)

predicted = np.argmax(np.maximum(0, X @ W1 + b1) @ W2 + b2, axis=1)
accuracy, best = np.mean(predicted == y), min(losses)
confusion = np.zeros((classes, classes), dtype=int)
for truth, guess in zip(y[:12], predicted):
    confusion[truth, guess] += 1
summary = np.array([f"{accuracy:.1%}", "%.3f" % best])  # noqa: UP031
baseline = np.linalg.lstsq(np.hstack([X, np.ones((len(X), 1))]), np.eye(classes)[y], rcond=None)[0]
