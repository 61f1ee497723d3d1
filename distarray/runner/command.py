"""The command line of ``distarray run``, and the start of the ranks."""

import argparse
import os
import secrets
import sys

from distarray.backends.threads import own_affinity
from distarray.errors import LaunchError
from distarray.supervision.launch import launched_ranks
from distarray.supervision.launchers import launcher, stdin_bypass, was_launched

SUMMARY = "run a NumPy program on several ranks, with the output and files of one process"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the command to `parser`."""
    parser.usage = "distarray run [-n N] [options] (script.py | -m module) [args]"
    parser.allow_abbrev = False
    add = parser.add_argument
    add(
        "-n", type=int, dest="ranks", metavar="N", help="how many ranks; default: one for each core"
    )
    add("--profile", action="store_true", help="end with a table of where the time went")
    add("--timeline", metavar="FILE", help="profile, and write a timeline for Perfetto to FILE")
    add(
        "--include",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="an installed package whose arrays are to be distributed too; may be repeated",
    )
    add("--no-terminal", action="store_true", help=argparse.SUPPRESS)
    add("--input", help=argparse.SUPPRESS)
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    add("script", nargs=argparse.REMAINDER, help="the script and its arguments")


def _again(*options: str) -> list[str]:
    """The command that started this process, with more `options` of ours."""
    own = len(sys.orig_argv) - len(sys.argv) + 2  # Up to and including "run".
    return [sys.executable, *sys.orig_argv[1:own], *options, *sys.orig_argv[own:]]


def run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    """Start the ranks or, on a rank, run the program."""
    is_module = options.module is not None
    words = options.module + options.script if is_module else options.script
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        parser.error("name a script, or a module after -m")
    if not is_module and not os.path.exists(words[0]):
        parser.error(f"can't open file {os.path.abspath(words[0])!r}: no such file")
    if options.ranks is not None and options.ranks < 1:
        parser.error("-n must be at least 1")
    if was_launched() and options.ranks not in (None, launched_ranks()):
        parser.error(f"-n asks for {options.ranks} ranks, but the launcher has {launched_ranks()}")

    seeded = os.environ.get("PYTHONHASHSEED", "").isdigit()
    ranks = options.ranks or len(own_affinity().cores)
    if not was_launched() and ranks > 1:
        if not seeded:
            os.environ["PYTHONHASHSEED"] = str(secrets.randbits(32))
        try:
            command = [*launcher(), "-n", str(ranks)]
        except LaunchError as error:
            parser.exit(1, f"distarray run: {error}\n")
        hidden = [] if sys.stdout.isatty() else ["--no-terminal"]
        hidden += [f"--input={path}"] if (path := stdin_bypass(command)) else []
        os.execv(command[0], [*command, *_again(*hidden)])
    if options.input and os.environ.get("OMPI_COMM_WORLD_RANK") == "0":
        os.dup2(os.open(options.input, os.O_RDONLY | os.O_NONBLOCK), 0)
        os.set_blocking(0, True)
    if launched_ranks() > 1 and not seeded:
        # Python takes its hash seed at the start, before ranks can agree on one.
        os.environ["PYTHONHASHSEED"] = "1"
        os.execv(sys.executable, _again())

    from distarray.runner.program import Program

    Program(words, is_module, options).run()
