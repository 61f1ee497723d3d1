"""Random statements: views, writes, operations and moves, which all ranks make alike."""

from math import prod

import numpy as np

from tests.harness import LAYOUTS

MESHES = {
    "line()": 1,
    "plane()": 2,
    "plane()['dp']": 1,
    "plane()['tp']": 1,
    "da.DeviceMesh((1, -1))": 2,
    "da.DeviceMesh((*plane().shape, 1))": 3,
}


class Writer:
    """Writes the statements of a `Program`, making each choice with `rng`."""

    def __init__(self, program, rng):
        self.program, self.rng = program, rng
        self.layouts = [self.pick(*LAYOUTS, *["rows", "columns", "grid"] * 3)] * self.pick(
            0, 30, 200
        )
        self.layouts += LAYOUTS
        """Most programs have a favourite, without which chains would be short."""

    def number(self, low, high):
        return self.rng.randint(low, high)

    def shuffled(self, count):
        return self.rng.sample(range(count), count)

    def pick(self, *choices):
        return choices[self.number(0, len(choices) - 1)]

    def array(self):
        """The name and NumPy value of an array; as often as not, a recent one."""
        name = self.pick(*self.program.names[::-1][: self.pick(2, None)])
        return name, self.program.numpys[name]

    def axis(self, a):
        return self.number(-a.ndim, a.ndim - 1) if a.ndim else None

    def fresh(self, shape, dtype="int64"):
        values = f"sample(*{shape}, dtype='{dtype}', seed={self.number(0, 3)})"
        return f"place({values}, '{self.pick(*self.layouts)}')"

    def partner(self, shape):
        """Something that broadcasts to `shape`: if possible a view that may overlap the other."""
        kind = self.pick(*["window"] * 7, "fresh", "narrow", "plain", "scalar")
        names = self.program.names + self.program.plain
        held = [(name, self.program.numpys[name].shape) for name in names]
        roomy = [
            (n, s)
            for n, s in held
            if len(s) == len(shape) and min(np.subtract(s, shape), default=0) >= 0
        ]
        if kind == "window" and roomy and shape:
            name, room = self.pick(*roomy[::-1][: self.pick(2, None)])
            if room == shape and self.number(0, 3):
                return name  # Taking a view would compute it.
            starts = [self.number(0, have - n) for have, n in zip(room, shape)]
            window = ", ".join(f"{start}:{start + n}" for start, n in zip(starts, shape))
            return f"{name}[{window}]{self.pick('', '', '[::-1]')}"
        if kind == "narrow":
            shape = tuple(self.pick(n, 1) for n in shape[self.number(0, len(shape)) :])
        return {"plain": f"sample(*{shape}, dtype=int)", "scalar": "3"}.get(kind) or self.fresh(
            shape
        )

    def basic_key(self, shape):
        parts = []
        for n in shape[: self.number(0, len(shape)) or None]:
            start, stop = (self.pick("", "", self.number(-n - 1, n + 1)) for _ in range(2))
            cut = f"{start}:{stop}:{self.pick('', '', -1, 2, -2, 3)}"
            parts.append(
                self.pick(cut, cut, ":", self.number(-n, n - 1) if n else ":", f"None, {cut}")
            )
        return ", ".join(map(str, [*parts, "..."][: len(parts) + self.number(0, 1)])) or "..."

    def fancy_key(self, name, a):
        """A mask, or indices without repeats along one axis."""
        if not a.ndim or not a.size or self.pick(True, False):
            return f"{name} % 3 == 1"
        axis = self.number(0, a.ndim - 1)
        chosen = self.shuffled(a.shape[axis])[: self.number(1, 5)]
        spread = f"place(np.array({chosen}), '{self.pick(*LAYOUTS)}')"
        return ":, " * axis + self.pick(str(chosen), spread)

    def create(self):
        lengths = (*range(2, 10), *range(13))
        shape = tuple(self.pick(*lengths) for _ in range(self.pick(2, 1, 2, 3)))
        self.program.assign(self.fresh(shape, self.pick("int64", "float64", "int16")))

    def view(self):
        name, a = self.array()
        order = self.shuffled(a.ndim)
        key = f"{name}[{self.basic_key(a.shape)}]"
        self.program.assign(
            self.pick(
                *[key] * 4,
                f"{name}.transpose({order})",
                f"{name}.T",
                f"np.flip({name}, {self.axis(a)})",
                f"np.squeeze({name})",
                f"np.diagonal({name}, {self.number(-1, 1)})",
                f"np.array_split({name}, 3, {self.axis(a) or 0})[1]",
                f"np.broadcast_to({name}, {(2, *a.shape)})",
            )
        )

    def reshape(self):
        name, a = self.array()
        shape = []
        for _ in range(self.number(0, 2)):
            rest = a.size // prod(shape)
            shape.append(self.pick(*[n for n in range(1, max(rest, 2) + 1) if rest % n == 0][::-1]))
        shape.insert(self.number(0, len(shape)), -1)
        order = self.pick("C", "C", "C", "F")
        self.program.assign(
            self.pick(
                *[f"{name}.reshape({shape}, order='{order}')"] * 3, f"{name}.ravel('{order}')"
            )
        )

    def move(self):
        name, a = self.array()
        mesh = self.pick(*MESHES)
        options = ["da.Replicate()", "da.Owner(0)", "da.Partial('max')"]
        options += [f"da.Shard({axis})" for axis in range(a.ndim)] * 2
        options += ["da.Partial()"] * (a.dtype != bool)
        placements = [self.pick(*options[::-1]) for _ in range(MESHES[mesh])]
        if "da.Partial()" in placements:
            placements = [p.replace("'max'", "") for p in placements]
        target = f"[{', '.join(placements)}], mesh={mesh}"
        moved = f"move({name}, {target}, async_op={self.pick(False, True)})"
        self.program.assign(
            self.pick(moved, moved, f"like({name}, {self.fresh(a.shape)})", f"rebalance({name})")
        )

    def combine(self):
        name, a = self.array()
        other = self.partner(a.shape)
        self.program.assign(
            self.pick(
                f"{name} + {other}",
                f"{other} - {name}",
                f"{name} * {other} % 17",
                f"np.maximum({name}, {other})",
                f"np.where({name} > 0, {other}, {name})",
                f"{name} < {other}",
                f"2 * {name}",
                f"{name}.astype(float)",
                f"{name}.copy('{self.pick('C', 'F', 'K')}')",
            )
        )

    def reduce(self):
        name, a = self.array()
        axis = self.pick(self.axis(a), self.axis(a), None)
        function = self.pick("sum", "sum", "max", "min", "argmax", "any")
        other = self.partner((*a.shape[-1:], self.number(1, 4)))
        self.program.assign(
            self.pick(
                *[f"{name}.{function}(axis={axis}, keepdims={self.pick(False, True)})"] * 3,
                f"({name} % 5) @ {other}",
            ),
            self.pick("", "with da.keep_partial(): "),
        )

    def rearrange(self):
        name, a = self.array()
        axis, other = self.axis(a) or 0, self.partner(a.shape)
        expression = self.pick(
            *[f"{name}[{self.fancy_key(name, a)}]"] * 3,
            f"np.concatenate([{name}, {self.fresh(a.shape)}], {axis})",
            f"np.stack(np.broadcast_arrays({name}, {other}), {axis})",
            f"np.roll({name}, {self.number(-9, 9)}, {axis})",
            f"np.pad({name}, (1, 2), '{self.pick('constant', 'wrap', 'edge', 'reflect')}')",
            f"np.repeat({name}, 2, {axis})",
            f"np.tile({name}, 2)",
            f"np.triu({name}, {self.number(-1, 1)})",
            f"np.cumsum({name}, {axis})",
            f"np.diff({name}, axis={axis})",
            f"np.sort({name}, {axis})",
            f"np.take_along_axis({name}, np.argsort({name} % 3, {axis}, stable=True), {axis})",
            f"np.unique({name})",
            f"np.argwhere({name} > 0)",
        )
        # The memory order that NumPy gives these is an accident, which would show in reshapes.
        self.program.assign(f"{expression}.copy()")

    def write(self):
        name, a = self.array()
        if isinstance(a, np.generic):
            return  # Ours take item assignment, and NumPy's scalars do not.
        if not a.flags.writeable:
            self.program.run(f"{name}[...] = 3" if a.size else "pass")
            return
        fancy = self.fancy_key(name, a)
        key = self.pick(self.basic_key(a.shape), "...", fancy)
        other = self.partner(eval(f"{name}[{key}]", self.program.numpys).shape)
        if key == fancy or a.ndim == 1:
            # NumPy overwrites what it has yet to read under a mask, and with unequal 1-D strides.
            other = f"1 * {other}"
        whole = self.partner(a.shape)
        self.program.write(
            name,
            self.pick(
                f"{name}[{key}] = {other}",
                f"{name}[{key}] = {other}",
                f"{name}[{key}] += {other}",
                f"{name} -= {whole}",
                f"{name}.sort({self.axis(a) or 0})",
                f"np.add.at({name}, [0, -1, 0], 1)" if a.size and a.ndim else "pass",
                f"np.minimum({whole}, 5, out={name})",
                f"np.copyto({name}, {whole}, where={name} > 0)",
            ),
        )

    def function(self):
        name, a = self.array()
        terms = [name]

        def chain():
            x, y, z = self.pick(*terms[::-1]), self.partner(a.shape), self.partner(a.shape)
            forms = (f"({x} * 2 + {y} - {z})", f"np.where({x} > {y}, {z}, 1 * {x})")
            return self.pick(*forms, f"np.maximum({y} + 1 * {x}, {z})") + " % 17"

        body = []
        for k in range(self.number(1, 4)):
            writable = a.flags.writeable and a.ndim and not self.program.ours[name]._layout.partial
            form = self.pick(f"t{k}", f"t{k}", *[f"{name}[...]", f"{name}[...] +"] * bool(writable))
            body.append(f"{form}= {chain()}")
            terms += [form] * (form == f"t{k}")
        result = self.pick(f"({chain()}).copy()", f"({chain()}).sum({self.axis(a)}).copy()")
        source = "\n    ".join(["def function():", *body, f"return {result}\n"])
        self.program.assign("function()", source)

    def verify(self):
        self.program.verify(self.array()[0])
