"""The command line of ``distarray run``, and of the ranks that it starts."""

import argparse
import os
import sys

from distarray.errors import LaunchError
from distarray.supervision.ancestry import launched_ranks, was_launched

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
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    add("script", nargs=argparse.REMAINDER, help="the script and its arguments")


def run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    """Run the program or, on a rank of a launcher other than its first, serve it."""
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

    from distarray.runner import job
    from distarray.runner.program import Program
    from distarray.runner.ranks.leader import open_channel

    if not was_launched():
        ranks = options.ranks or job.default_ranks()
        if ranks > 1 and _is_far_from_its_nodes():
            _launch_again(parser, ranks)
        job.begin(ranks)
    elif launched_ranks() == 1:
        job.begin(1)
    else:
        try:
            channel = open_channel()
        except LaunchError as error:
            parser.exit(1, f"distarray run: {error}\n")
        if channel.rank:
            from distarray.runner.ranks import worker

            worker.leave_signals_to_the_script()
            return worker.Worker(channel).serve()
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        job.begin(channel.size, channel)
    Program(words, is_module, options).run()


def _is_far_from_its_nodes() -> bool:
    """Whether this is the shell of a Slurm allocation on a login node, where no rank may run."""
    return "SLURM_JOB_ID" in os.environ and "SLURMD_NODENAME" not in os.environ


def _launch_again(parser: argparse.ArgumentParser, ranks: int) -> None:
    from distarray.supervision.launchers import launcher

    try:
        command = [*launcher(), "-n", str(ranks), sys.executable, *sys.orig_argv[1:]]
    except LaunchError as error:
        parser.exit(1, f"distarray run: {error}\n")
    os.execv(command[0], command)


def add_serving_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the hidden command by which `launching` starts the launcher, and that the ranks."""
    parser.add_argument("--door", required=True, help="the socket of the script's process")
    parser.add_argument("--launch", type=int, help="become the launcher of so many ranks")
    parser.add_argument("--launcher", type=int, help="the launcher's process")


def serve(options: argparse.Namespace) -> None:
    """Be the launcher, the usher or a worker."""
    from distarray.runner.ranks import launching

    if options.launch:
        launching.become_launcher(options.launch, options.door)
    if launching.is_usher():
        return launching.usher(options.door, options.launcher)
    from distarray.runner.ranks import worker
    from distarray.runner.ranks.channel import Channel

    worker.load_engine()
    worker.Worker(Channel()).serve()
