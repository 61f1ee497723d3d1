"""Base counts, k-mers, a global alignment and differential expression."""

import numpy as np

genome = "ACGTTGCATGTCGCATGATGCATGAGAGCTACGGATCCATGCA"
letters = np.frombuffer(genome.encode(), dtype=np.uint8)
codes = np.zeros(len(letters), dtype=int)
for value, base in enumerate("ACGT"):
    codes[letters == ord(base)] = value
gc_content = np.isin(codes, [1, 2]).mean()
one_hot = np.eye(4, dtype=bool)[codes]
triplets = 16 * codes[:-2] + 4 * codes[1:-1] + codes[2:]
spectrum = np.bincount(triplets, minlength=64)
commonest = np.argsort(-spectrum, kind="stable")[:3]
transitions = np.zeros((4, 4))
np.add.at(transitions, (codes[:-1], codes[1:]), 1)
transitions /= transitions.sum(axis=1, keepdims=True)

first, second = np.array(list("GATTA")), np.array(list("GCATG"))
score = np.zeros((len(first) + 1, len(second) + 1), dtype=np.int32)
score[:, 0], score[0] = -np.arange(len(first) + 1), range(0, -len(second) - 1, -1)
for i in range(1, score.shape[0]):
    for j in range(1, score.shape[1]):
        match = 1 if first[i - 1] == second[j - 1] else -1
        score[i, j] = max(score[i - 1][j - 1] + match, score[i - 1, j] - 1, score[i, j - 1] - 1)

reads = np.floor(np.random.default_rng(5).random((20, 6)) * 200)
reads = reads[(reads > 20).sum(axis=1) >= 5]
ranks = reads.argsort(axis=0, kind="stable").argsort(axis=0)
normalised = np.log2(np.sort(reads, axis=0).mean(axis=1)[ranks] + 1)
treated, control = np.hsplit(normalised, 2)
spread = np.sqrt((treated.var(1, ddof=1) + control.var(1, ddof=1)) / 3)
statistic = (treated.mean(1) - control.mean(1)) / spread
(changed,) = np.where(np.abs(statistic) > 1)
