"""`unilab-train`."""

import argparse
from pathlib import Path

from unilab_core.cli import reporting_errors
from unilab_rl.cli.arguments import add_task_arguments


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="unilab-train", description="Train a task's policy.")
    add_task_arguments(parser)
    parser.add_argument("--run-dir", metavar="DIR", type=Path, help="default: runs/TASK/TIME")
    parser.add_argument("--print-config", action="store_true", help="show the config and stop")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as seed=1")
    args = parser.parse_intermixed_args(argv)
    if not args.task:
        parser.error("choose a task with --task NAME; `unilab-tasks` lists them")
    preset = args.preset or "default"
    with reporting_errors():
        if args.print_config:
            from unilab_core.tasks import configure
            from unilab_rl.config import TrainSetup

            setup = configure(TrainSetup, args.task, preset, args.config, args.overrides)
            print(setup.to_yaml(), end="")
        else:
            from unilab_rl import train

            train(args.task, args.overrides, preset=preset, config=args.config, run_dir=args.run_dir)
