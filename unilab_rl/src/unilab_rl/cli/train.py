"""The `unilab-train` command."""

import argparse
import json
import signal

from unilab_core.cli import add_task_arguments, parse_arguments, reporting_errors
from unilab_core.files import user_path


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="unilab-train", description="Train a task's policy.")
    add_task_arguments(parser)
    parser.add_argument("--run-dir", metavar="DIR", type=user_path, help="default: runs/TASK/TIME")
    parser.add_argument(
        "--resume", metavar="RUN", type=user_path, help="continue a run or checkpoint"
    )
    parser.add_argument("--init-from", metavar="RUN", help="start from a run's weights and task")
    parser.add_argument("--print-config", action="store_true", help="show the config and stop")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="config overrides, such as seed=1"
    )
    args = parse_arguments(parser, argv)
    if args.resume:
        chosen = args.task, args.preset, args.config, args.run_dir, args.init_from
        if any(chosen) or args.print_config:
            parser.error("--resume uses the run's own config, and takes only KEY=VALUE overrides")
    elif not (args.task or args.init_from):
        parser.error("choose a task with --task NAME; `unilab-tasks` lists them")
    preset = args.preset or "default"
    if args.init_from is not None:
        args.overrides.append(f"train.init_from={json.dumps(args.init_from, ensure_ascii=False)}")
    with reporting_errors():
        if args.init_from and not args.task:
            from unilab_core.runs import Run

            args.task = Run.open(args.init_from).task_name
        if args.print_config:
            from unilab_rl.training.warm_start import configure_training

            setup = configure_training(args.task, preset, args.config, args.overrides)
            print(setup.to_yaml(), end="")
            return
        from unilab_rl import resume, train

        if args.resume:
            summary = resume(args.resume, args.overrides)
        else:
            summary = train(
                args.task, args.overrides, preset=preset, config=args.config, run_dir=args.run_dir
            )
    if summary.get("stopped_by") in signal.Signals.__members__:
        raise SystemExit(128 + signal.Signals[summary["stopped_by"]])
