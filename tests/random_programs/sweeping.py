"""Random work on tall arrays that shares sweeps: reductions, dropped results and small tables."""

from tests.harness import assert_same, line
from tests.random_programs.looping import LoopingWriter


class SweepingWriter(LoopingWriter):
    def sweep(self):
        """A few rounds over two arrays p and q, in which little is read before the end."""
        if line().device != "cpu":
            return  # Only the host has sweeps.
        shape = self.number(12, 40), *[self.number(1, 5) for _ in range(self.pick(0, 1, 1, 2, 2))]
        layout = self.pick(*["rows"] * 5, "uneven", "grid", "transposed", self.pick(*self.layouts))
        start = f"p = place(sample(*{shape}, dtype=int), '{layout}') % 7; q = p * p % 5; found = []"
        start += "; table = place(np.arange(6) * 5 % 7, 'rows'); square = table.reshape(2, 3) + 1"
        body = [self.swept(shape) for _ in range(self.number(2, 6))]
        loop = "\n    ".join([f"for t in range({self.number(2, 5)}):", *body])
        program = self.program
        assert program.run(start) and program.run(loop) and program.run("found += p, q")
        assert_same(program.ours.pop("found"), program.numpys["found"], rtol=0)

    def swept(self, shape):
        kinds = self.reduced, self.reduced, self.shifted, self.shifted, self.looked_up, self.aside
        mode = self.pick(*[""] * 7, "with np.errstate(**errors(t)): ")
        return mode + self.pick(*kinds)(*[self.pick(*"pq") for _ in range(2)], shape)

    def reduced(self, x, y, shape):
        axis = self.pick(-1, len(shape) // 2, self.number(0, len(shape) - 1))
        value = self.pick(y, y, f"({x} * {y})", f"({y} - np.roll({x}, 1, 0))", f"{y}[::-1]")
        total = f"{value}.{self.pick('sum', 'sum', 'max', 'min', 'any')}({axis}, keepdims=True)"
        return self.pick(
            f"{x} = ({x} + {total}) % 11",
            f"{x} -= {total} * 2 + 1; {x} %= 13",
            f"found.append({total} * 2)",
            f"found.append(da.to_numpy({total} + t))",
            f"s = {total}; {y} += 1; found.append(s)",
            f"s = {total} + 0; s[::2] = t; found.append(s[::-1] - s); del s",
            f"s = {total}; {x} = ({x} + s * s.sum(-1, keepdims=True)) % 7; del s",
        )

    def shifted(self, x, y, shape):
        """`f` is stored, since it is read at other positions, and is dropped before its sweep."""
        k, first = self.number(1, 5), self.pick(f"{y} * 2", f"{x} - np.roll({y}, 1, 0)")
        first = self.pick(*[first] * 3, f"({first}).astype('int32')", f"({first})[..., ::-1]")
        change = self.pick("", "", "", "f[0] = t; ", f"f[{k}:] += {x}[{k}:]; ", "f[..., -1] = 1; ")
        use = self.pick(
            f"{x}[{k}:] = (f[{k}:] - f[:-{k}]) % 9",
            f"g = f[{k}:] + f[:-{k}]; {x}[{k + 1}:] = (g[1:] * g[:-1]) % 9; del g",
            f"found.append(f[:-1:2] + f[1::2] * f[{k}])",
            f"found.append((f[{k}:] * f[:-{k}]).sum(-1) + 1)",
            f"{x} = (f[::-1] + f[..., ::-1]) % 9",
            f"{x} = (np.roll(f, {k}, 0) + f) % 9",
        )
        return f"f = {first}; {change}{use}; del f"

    def looked_up(self, x, y, shape):
        return self.pick(
            f"{x} = (table[{y} % 6] * {x} + table[{y} % 5 + 1]) % 9",
            f"i = {y} % 6; {x}[...] = table[i]; i[...] = 9; table[t] += 1; del i",
            f"{x} = square[{x} % 2, ({y} % 3).astype('int8')] + table[{y} % 7 - 1]",
            f"found.append(np.take(np.arange(4) * t, {y} % 4).sum(-1))",
        )

    def aside(self, x, y, shape):
        some = f"rank in {self.ranks()}"
        return self.pick(
            f"{some} and da.synchronize()",
            f"{some} and lend({x})",
            f"{some} and forget()",
            f"found.append({x}[{self.number(-2, 1)}].copy())",
            f"{x}[{self.number(-2, 1)}] = t",
            f"{x} = {y}.T.copy().T",
        )
