"""The `unilab-sweep` command."""

import argparse
from contextlib import closing
from pathlib import Path

from unilab_core.cli import add_task_arguments, parse_arguments, reporting_errors
from unilab_core.files import user_path
from unilab_rl.processes import ignore_broken_pipe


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
        "--address",
        default="local",
        help="a running Ray cluster's address (default: local, which needs no Ray)",
    )
    parser.add_argument("--cpus", type=int, default=1, help="CPUs for each run (default: 1)")
    parser.add_argument("--gpus", type=float, default=0, help="GPUs for each run (default: 0)")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="overrides for all runs")
    args = parse_arguments(parser, argv)
    if not args.task or args.cpus < 1 or not args.gpus >= 0:
        parser.error("give --task NAME, at least one CPU, and no negative number of GPUs")
    if args.gpus > 1 and not args.gpus.is_integer():
        parser.error("--gpus takes a fraction of one GPU, or a whole number of them")
    with reporting_errors(), ignore_broken_pipe():
        raise SystemExit(_sweep(args))


def _sweep(args: argparse.Namespace) -> int:
    """Run the jobs that are unfinished, show the results, and return the exit status."""
    from unilab_rl.sweeps.jobs import is_cluster_address, run_locally, run_on_cluster
    from unilab_rl.sweeps.planning import plan, read_results, write_results
    from unilab_rl.tables import plain_console, sweep_table

    folder = args.sweep_dir or Path("runs", args.task, "sweep")
    resources = [f"env.threads={args.cpus}", *["train.collector=inline"] * (args.cpus == 1)]
    jobs = plan(
        args.task,
        args.preset or "default",
        args.config,
        [*resources, *args.overrides],
        args.over,
        folder,
    )
    folder.mkdir(parents=True, exist_ok=True)
    read_results(folder / "results.csv")  # to refuse a user's table now, and not after the runs
    show, errors = plain_console().print, {}
    waiting = [job for job in jobs if job.result() is None]
    show(f"{len(jobs)} runs in {folder}; {len(jobs) - len(waiting)} are finished.")
    if is_cluster_address(args.address):
        finished = run_on_cluster(waiting, args.address, args.cpus, args.gpus)
    else:
        finished = run_locally(waiting, args.cpus, args.gpus)
    with closing(finished):
        for job, error in finished:
            errors[job.folder] = error
            show(f"{job.folder.name}: {error or 'finished'}")
    rows = write_results(jobs, errors, folder / "results.csv")
    show(sweep_table(rows, list(jobs[0].choice)))
    show(f"The whole table is in {folder / 'results.csv'}")
    return int(any(errors.values()))
