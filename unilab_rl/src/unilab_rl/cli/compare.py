"""The `unilab-compare` command."""

import argparse
import json

from unilab_core.cli import parse_arguments, reporting_errors


def main(argv: list[str] | None = None) -> None:
    description = "Show runs' last scores side by side, and the keys in which the runs differ."
    parser = argparse.ArgumentParser(prog="unilab-compare", description=description)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object only")
    args = parse_arguments(parser, argv)
    with reporting_errors():
        from unilab_rl.tables import plain_console, run_table
        from unilab_rl.training.comparing import compare_runs

        runs = list(dict.fromkeys(args.runs))
        sections = compare_runs(runs)
    if args.json:
        print(json.dumps({"runs": runs, **sections}))
        return
    plain_console().print(run_table(runs, sections["scores"], sections["config"]))
