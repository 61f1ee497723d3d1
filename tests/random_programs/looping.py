"""Random loops that are replayed, and in which now and then one of the replay's guards fails."""

from tests.harness import line
from tests.random_programs.deferring import DeferringWriter


class LoopingWriter(DeferringWriter):
    def loop(self):
        """Steps over three arrays p, q and r, some of which meet other operands than the rest."""
        name, a = self.array()
        if not (a.ndim and a.size) or self.program.ours[name]._layout.partial:
            return
        body = [self.step(a.shape) for _ in range(self.number(1, 4))]
        for _ in range(self.number(0, 3)):
            when = self.pick(f"t == {self.number(3, 11)}", f"t % {self.number(2, 5)} == 0")
            body.insert(self.number(0, len(body)), f"if {when}: {self.change(a.shape)}")
        loop = "\n    ".join([f"for t in range({self.number(4, 14)}):", *body])
        start = f"p = ({name} % 7).astype(int); q, r = p % 5, {self.fresh(a.shape)}"
        start += "; kept = []; k = c = 1"
        start += f"; weights = np.zeros({a.shape[-1]}, int)"
        if self.program.run(start) and self.program.run(loop):
            for each in "pqr":
                self.program.assign(f"{each}.copy()")
            for number, value in enumerate(self.program.ours["kept"]):
                if hasattr(value, "mesh") and not value._layout.partial:
                    self.program.compare_blocks(value, self.program.numpys["kept"][number])
        self.program.ours.pop("kept", None)

    def step(self, shape):
        margins = [self.pick(0, 1, 2) * (n > 2) for n in shape]

        def window(x):
            """Its start may depend on k, which changes."""
            starts = [self.pick(*range(m + 1), f"k % {m + 1}") for m in margins]
            cuts = [f"{s}:{s} + {n - m}" for s, n, m in zip(starts, shape, margins)]
            return f"{x}[{', '.join(cuts)}]"

        def row(x):
            return f"{x}[(t + {self.number(0, 2)}) % {shape[0]}]"

        x, y, z = (self.pick(*"pqr") for _ in range(3))
        column = f"{y}[..., t % {shape[-1]}, None]"
        kept = f"kept.append(w if rank in {self.ranks()} and t % 3 == 2 else None)"
        return self.pick(
            f"{window(x)} = ({window(y)} + c * {window(z)} - {window(y)} * t) % 17",
            f"{window(x)} -= ({window(y)} - {window(z)}) % 5; {x} %= 17",
            f"w = {y} * 2 + c; {kept}; {x}[...] = (w + {z}) % 13",
            f"w = {window(y)} - {window(z)}; {kept}; {window(x)} = w * w % 11",
            f"{x} = ({y} + {z} * k) % 19",
            f"{x} += {y} % 3; {x} %= 23",
            f"{x}, {y} = {y}, {x}",
            f"{row(x)} = ({row(y)} + {row(z)}) % 7",
            f"{x}[...] = np.minimum({x}, {column} + {row(z)})",
            f"{x}[...] = (np.roll({y}, 1, {self.number(-1, 0)}) + {z}) % 9",
            f"{x} = np.where({y} > ({y} + {z}).max() // 2, {z}, c)",
            f"{x} = ({y} + ({y} * {z}).sum() % 5) % 7",
            f"m = {y} > 2; {x}[m] = ({x}[m] + {z}[m]) % 7",
            f"{x}[{y} > {z}] = c % 100; np.add({x}, {y} % 3, out={z}); {z} %= 11",
            f"{x} = np.clip({y} + np.roll({z}, k, 0), c % 3, np.where({x} > 3, 9, {row(z)}))",
            f"weights[...] = t; {x} = ({y} * weights + {z}.copy()) % 13",
            f"{x}[..., 0] = t; {x}[-1] = {y}[0] % 3; {x}[..., -1] = {x}[..., 0]",
            f"{x} = (np.take(table := np.arange(2) * 3 + t, {y} % 2) + table[1] * {z}) % 7",
            f"with np.errstate(**errors(t)): {x} = {y} // ({z} % 2) % 5",
        )

    def change(self, shape):
        """What all ranks change about the operands, or what some do behind the others' backs."""
        x, y = self.rng.sample("pqr", 2)
        some = f"rank in {self.ranks()}"
        return self.pick(
            f"{x} = {y}",
            f"{x} = {y}[...]",
            f"{x} = {y}[::-1]" if len(shape) > 1 else f"{x} = {y}[::-1].copy()",
            f"{x} = {y}.astype('{self.pick('int16', 'int32', 'int64')}')",
            f"{x} = {y}.T.copy().T",
            f"{x} = {self.fresh(shape)}",
            "k += 1",
            f"c = {self.pick(2, 200, -1, True, 'np.int8(3)', 'k')}",
            f"kept.append(lend({x}) if {some} else None)",
            f"{some} and forget()",
            f"{some} and da.synchronize()",
            f"{some} and repr({x})",
        )

    def ranks(self):
        return [rank for rank in range(line().size) if self.number(0, 1)]
