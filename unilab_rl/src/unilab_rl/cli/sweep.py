"""`unilab-sweep`."""

import argparse
from contextlib import closing
from pathlib import Path

from unilab_core.cli import add_task_arguments, parse_arguments, reporting_errors
from unilab_core.files import user_path
from unilab_rl.machine.output import outliving_the_reader


def main(argv: list[str] | None = None) -> None:
    description = "Train many variants. Run it again to finish what is unfinished."
    parser = argparse.ArgumentParser(prog="unilab-sweep", description=description)
    add_task_arguments(parser)
    parser.add_argument(
        "--over",
        metavar="KEY=A,B",
        action="append",
        required=True,
        help="a key's values, or a folder of them; repeat it for every combination",
    )
    parser.add_argument(
        "--sweep-dir", metavar="DIR", type=user_path, help="default: runs/TASK/sweep"
    )
    parser.add_argument(
        "--address", default="local", help="a Ray cluster's (default: local, which needs no Ray)"
    )
    parser.add_argument("--cpus", type=int, default=1, help="for each run (default: 1)")
    parser.add_argument("--gpus", type=float, default=0, help="for each run (default: 0)")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for every run")
    args = parse_arguments(parser, argv)
    if not args.task or args.cpus < 1 or not args.gpus >= 0:
        parser.error("give --task NAME, at least one CPU, and no negative number of GPUs")
    if args.gpus > 1 and not args.gpus.is_integer():
        parser.error("--gpus takes a fraction of one GPU, or a whole number of them")
    with reporting_errors(), outliving_the_reader():
        raise SystemExit(_sweep(args))


def _sweep(args: argparse.Namespace) -> int:
    from unilab_rl.loggers.tables import plain_console, sweep_table
    from unilab_rl.sweeps.cluster import names_a_cluster, run_on_cluster
    from unilab_rl.sweeps.local import run_locally
    from unilab_rl.sweeps.planning import plan
    from unilab_rl.sweeps.table import earlier_rows, write_table

    folder = args.sweep_dir or Path("runs", args.task, "sweep")
    share = [f"env.threads={args.cpus}", *["train.collector=inline"] * (args.cpus == 1)]
    jobs = plan(
        args.task,
        args.preset or "default",
        args.config,
        [*share, *args.overrides],
        args.over,
        folder,
    )
    folder.mkdir(parents=True, exist_ok=True)
    earlier_rows(folder / "results.csv")  # to refuse a user's table now, and not after the runs
    say, problems = plain_console().print, {}
    waiting = [job for job in jobs if job.result() is None]
    say(f"{len(jobs)} runs in {folder}; {len(jobs) - len(waiting)} are finished.")
    if names_a_cluster(args.address):
        endings = run_on_cluster(waiting, args.address, args.cpus, args.gpus)
    else:
        endings = run_locally(waiting, args.cpus, args.gpus)
    with closing(endings):
        for job, problem in endings:
            problems[job.folder] = problem
            say(f"{job.folder.name}: {problem or 'finished'}")
    rows = write_table(jobs, problems, folder / "results.csv")
    say(sweep_table(rows, list(jobs[0].choice)))
    say(f"The whole table is in {folder / 'results.csv'}")
    return int(any(problems.values()))
