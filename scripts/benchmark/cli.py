"""The command line of scripts/bench."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmark import features, imports, long_run, memory, native, overhead, page, report_speed, size, soak, start
from benchmark.common import SCRIPTS, BenchError

COMMANDS = {
    "overhead": overhead,
    "features": features,
    "native": native,
    "size": size,
    "memory": memory,
    "start": start,
    "soak": soak,
    "long": long_run,
    "report": report_speed,
    "import": imports,
    "html": page,
}


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measures what kerntap costs. With no subcommand, runs `overhead`.",
        epilog="The status is 1 if something could not be measured. A missed target is printed, and is no error.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=str(module.__doc__).splitlines()[0], description=module.__doc__)
        command.add_argument(
            "--kerntap",
            type=lambda text: Path(text).absolute(),
            default=SCRIPTS.parent / "target/release/kerntap",
            metavar="PATH",
            help="the binary to measure (default: target/release/kerntap)",
        )
        module.add_arguments(command)
    if not arguments or arguments[0] not in (*COMMANDS, "-h", "--help"):
        arguments = ["overhead", *arguments]
    return parser.parse_args(arguments)


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    try:
        with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as scratch:
            COMMANDS[options.command].run(options, Path(scratch))
    except (BenchError, OSError, subprocess.TimeoutExpired) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    return 0
