"""The `unilab-export` command."""

import argparse

from unilab_core.cli import parse_arguments, reporting_errors
from unilab_core.errors import printable
from unilab_core.files import user_path


def main(argv: list[str] | None = None) -> None:
    description = "Write a policy as ONNX, with the metadata needed to run it without UniLab."
    parser = argparse.ArgumentParser(prog="unilab-export", description=description)
    parser.add_argument("run", metavar="RUN", help="a run's folder, or one checkpoint")
    parser.add_argument("--output", metavar="DIR", type=user_path, help="default: RUN/export")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="config overrides")
    args = parse_arguments(parser, argv)
    with reporting_errors():
        from unilab_rl import export

        print(f"Exported to {printable(export(args.run, args.output, args.overrides))}")
