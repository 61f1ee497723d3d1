"""Random statements that try deferral: chains and loops, and what ranks do each on its own."""

import numpy as np

from tests.harness import line
from tests.random_programs.writer import Writer

DTYPES = ["?", "i1", "u1", "i2", "u4", "i8", "u8", "f2", "f4", "f8"]
_SIGNS = "+ - * + - * / // % < >= == != & | ^"
_BINARY = "minimum fmax copysign logical_and fmod"
_UNARY = "negative abs sign sqrt square floor rint isnan"
FORMULAS = [
    *[f"({{}} {sign} {{}})" for sign in _SIGNS.split()],
    *[f"np.{name}({{}}, {{}})" for name in _BINARY.split()],
    *[f"np.{name}({{}})" for name in _UNARY.split()],
    *["({} * 0.1)", "(3 - {})", "({} + np.float32(0.3))", "({} >> 2)", "(~{})", "({} ** 2)"],
    *["np.where({}, {}, {})", "np.clip({}, -2, 3)", "{}.astype('float32')", "{}.astype(bool)"],
]
"""Those whose bits, in NumPy, do not depend on the operands' strides."""


class DeferringWriter(Writer):
    def some_ranks(self):
        """The start of a statement that only some ranks run."""
        return f"if rank in {[rank for rank in range(line().size) if self.number(0, 1)]}: "

    def target(self):
        """As `array`, but one that takes writes; or None twice."""
        name, a = self.array()
        return (name, a) if a.ndim and a.flags.writeable else (None, None)

    def term(self, name, a):
        """An operand of the shape of `a`, or one that broadcasts to it."""
        axis, shift = self.axis(a), self.pick(1, -1, 2, -3)
        rolled = f"np.roll({self.pick(name, f'({name} - 1)')}, {shift}, {axis})"
        return self.pick(name, rolled, *[self.partner(a.shape) for _ in range(3)])

    def expression(self, name, a):
        x, y, z = self.pick(name, f"({name} + 1)"), self.term(name, a), self.term(name, a)
        return self.pick(
            f"({x} * 2 + {y} - {z}) % 17",
            f"(({x} - {y}) // 1) ** 2 % 13",
            f"np.where({x} > {y}, {z}, {x})",
            f"np.maximum(1 * {x} + {y}, {z}) % 11",
            f"np.clip({x} * 1 - {y}, -9, 9)",
            f"{x} * 1 - {y}",
        )

    def statement_mode(self):
        return self.pick(*[""] * 12, "with da.config.override(defer=False): ")

    def chain(self):
        name, a = self.array()
        # The memory order of a rolled array, and so of the result, is an accident.
        expression = self.expression(name, a)
        exact = "roll" not in expression or a.ndim < 2 or a.flags.c_contiguous
        self.program.assign(expression, self.statement_mode(), exact)

    def formula(self):
        """Operations of all kinds on mixed dtypes, whose result is rounded."""
        name, a = self.array()

        def tree(depth):
            if not depth:
                return f"({self.term(name, a)} + 0 * {name}).astype('{self.pick(*DTYPES[:4])}')"
            if depth == 1 and self.number(0, 1):
                return f"abs({name} % 50).astype('{self.pick(*DTYPES)}')"
            form = self.pick(*FORMULAS)
            return form.format(*[tree(self.number(0, depth - 1)) for _ in range(form.count("{}"))])

        turned = f"({name} % 7 + 1j * ({self.term(name, a)} % 5))"
        complex_formula = f"np.conj({turned} * {turned} - {name}).astype('complex64') * 2j"
        self.program.assign(self.pick(*[tree(4)] * 5, complex_formula), exact=False)

    def total(self):
        """A reduction of a value that is never stored."""
        name, a = self.array()
        function = self.pick("sum", "sum", "max", "min", "any")
        axis = self.pick(None, self.axis(a))
        expression = f"({self.expression(name, a)}).{function}(axis={axis})"
        self.program.assign(f"{expression}.copy()")

    def update(self):
        name, a = self.target()
        if name is None:
            return
        value, mask = self.expression(name, a), f"{name} % 3 == 1"
        statement = self.pick(
            f"{name}[...] = {value}",
            f"{name} += {value}",
            f"{name} -= {self.term(name, a)}",
            f"{name} %= 7",
            f"np.subtract({value}, {name}, out={name})",
            f"{name}[{mask}] = {self.number(0, 9)}",
            f"m = {mask}; {name}[m] = {name}[m] * 2 % 5; del m",
            f"{name}[{self.number(-1, 0)}] = {self.number(0, 9)}",
        )
        self.program.write(name, self.statement_mode() + statement)

    def stencil(self):
        """Shifted slices, perhaps in a loop, written to their own array or to another."""
        name, a = self.target()
        if name is None or self.program.ours[name]._layout.partial:
            return
        margins = [self.pick(0, 1, 2, 2) * (n > 2) for n in a.shape]

        def window():
            starts = [self.number(0, margin) for margin in margins]
            cuts = [f"{k}:{k + n - m}" for k, n, m in zip(starts, a.shape, margins)]
            return f"[{', '.join(cuts)}]"

        def value(x):
            return f"({x}{window()} + {x}{window()} * 2 - {x}{window()}) % 17"

        other = self.program.new_name("w")
        body = self.pick(
            f"{name}{window()} = {value(name)}",
            f"{name}{window()} -= {value(name)}",
            f"{other} = {name} * 3; {name}{window()} = {value(other)}",
            f"{other} = {value(name)}; {name}{window()} += {other}; {name}{window()} -= {other}",
            f"{other} = {name} + 1; {other}{window()} = {value(name)}; {name}[...] = {other}",
        )
        self.program.write(name, f"for _ in range({self.pick(1, 1, 2, 5)}): {body}")

    def iterate(self):
        """A loop that rebinds its variable, so that each step's value is dropped."""
        name, a = self.array()
        state = self.program.new_name("w")
        if self.program.run(f"{state} = {name} * 1"):
            step = self.expression(state, a)
            if self.program.run(f"for _ in range({self.number(2, 9)}): {state} = {step}"):
                self.program.assign(f"{state}.copy()")

    def plain(self):
        """Make a NumPy array for later statements to use, or change one that they have used."""
        program, (_, a) = self.program, self.array()
        if program.plain and self.number(0, 2):
            program.run(f"{self.pick(*program.plain)}[...] += 1")
            return
        name = program.new_name("p")
        shape = self.pick(a.shape, tuple(self.pick(n, 1) for n in a.shape))
        program.run(f"{name} = sample(*{shape}, dtype=int)")
        program.plain.append(name)

    def adopt(self):
        """Make an array of the program's own memory, or change that memory."""
        program, (_, a) = self.program, self.array()
        if a.ndim and program.ours["line"]().device == "cpu":
            memory, name = program.new_name("p"), f"v{len(program.statements) + 1}"
            program.run(f"{memory} = sample(*{a.shape}, dtype=int)")
            program.assign(f"adopt({memory})")
            self.chain()
            if program.has_own_blocks(name):
                program.run(f"{memory} += 1")
            program.run_ours(f"{self.some_ranks()}del {memory}")

    def drop(self):
        """Use an array no more. Some ranks let go of it, and the others compare it in the end."""
        program, (name, _) = self.program, self.array()
        if len(program.names) > 1 and name not in program.held.values():
            program.names.remove(name)
            program.dropped.append(name)
            program.run_ours(f"{self.pick('', self.some_ranks())}del {name}")

    def look(self):
        """Some ranks do what is safe on one alone."""
        program, (name, _) = self.program, self.array()
        program.ours["look"] = program.look
        action = self.pick(
            f"look('{name}')", f"look('{name}')", f"repr({name})", "da.synchronize()"
        )
        program.run_ours(self.some_ranks() + action)

    def hold(self):
        """Keep the blocks of an array, or compare those kept, or let go of them."""
        program, (name, _) = self.program, self.array()
        if program.held and self.number(0, 1):
            blocks = self.pick(*program.held)
            program.statements.append(f"# compare {blocks}")
            program.look(program.held[blocks], program.ours[blocks])
            if self.number(0, 1):
                del program.held[blocks]
                program.run_ours(f"{self.some_ranks()}del {blocks}")
        elif program.has_own_blocks(name):
            program.held[blocks := program.new_name("b")] = name
            program.run_ours(f"{blocks} = {name}.local_shards()")

    def write_blocks(self):
        """Some ranks write to their blocks, which they may have got long ago."""
        program, (name, a) = self.program, self.array()
        blocks = f"{name}.local_shards()"
        if program.held and self.number(0, 1):
            blocks = self.pick(*program.held)
            a = program.numpys[name := program.held[blocks]]
        x = program.ours[name]
        if not (program.has_own_blocks(name) and a.flags.writeable and x.mesh == line()):
            return
        # Replicas have to stay alike.
        copies = sum(np.prod(shard.sizes) for shard in x.shards) > x.size
        ranks = [rank for rank in range(line().size) if copies or self.number(0, 1)]
        program.run_ours(f"for block in {blocks} if rank in {ranks} else (): block[...] = 4")
        program.ours.pop("block", None)
        for shard in x.shards:
            if shard.rank in ranks:
                a[(*shard.slices, ...)] = 4
