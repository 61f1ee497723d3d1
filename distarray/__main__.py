"""Run a NumPy program on several ranks, or show what a job would run on."""

import argparse

from distarray.runner import command


def main() -> None:
    """The ``distarray`` command."""
    parser = argparse.ArgumentParser(prog="distarray", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="{info,run}")
    info = commands.add_parser("info", help="show the MPI library, hosts, threads and devices")
    info.add_argument("--device", choices=["cpu", "cuda"], help="default: DISTARRAY_DEVICE")
    run = commands.add_parser("run", help=command.SUMMARY, description=command.SUMMARY)
    command.add_arguments(run)
    command.add_serving_arguments(commands.add_parser("serve"))
    options = parser.parse_args()
    if options.command == "run":
        command.run(run, options)
    elif options.command == "serve":
        command.serve(options)
    else:
        import distarray.namespace as da
        from distarray.debug.info import report

        da.print(report(da.DeviceMesh(device=options.device)))


if __name__ == "__main__":
    main()
