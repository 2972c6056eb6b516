"""Argument parsing and error reporting for UniLab's commands, and the `unilab-tasks` command.

Listing tasks and printing help must be instant, so heavy modules are imported inside functions.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from unilab_core.errors import UserError, printable
from unilab_core.files.paths import user_path
from unilab_core.plugins import installed_tasks, package_of

if TYPE_CHECKING:
    from unilab_core.runs import Run
    from unilab_core.tasks import SetupT

__all__ = [
    "add_policy_arguments",
    "add_task_arguments",
    "chosen_policy",
    "explain_unrecognized",
    "parse_arguments",
    "reporting_errors",
]


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn a `UserError` or an `OSError` into a short message and exit code 2."""
    try:
        yield
    except (UserError, OSError) as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        raise SystemExit(2) from error
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def parse_arguments(parser: argparse.ArgumentParser, argv: list[str] | None) -> argparse.Namespace:
    """Parse flags and `KEY=VALUE` overrides, which may come in any order."""
    args, unrecognized = parser.parse_known_intermixed_args(argv)
    if unrecognized:
        parser.error(explain_unrecognized(unrecognized, argv))
    return args


def explain_unrecognized(words: Sequence[str], argv: list[str] | None) -> str:
    """Return an error message for unknown arguments, with a hint for a key typed as `--seed 3`."""
    message, typed = f"unrecognized arguments: {' '.join(words)}", argv or sys.argv[1:]
    flag = next((word for word in words if word.startswith("--") and word in typed), None)
    if flag is None:
        return message
    key, _, value = flag.removeprefix("--").partition("=")
    following = typed[typed.index(flag) + 1 :]
    if not value and following and not following[0].startswith("--") and "=" not in following[0]:
        value = following[0]
    example = f"{key.replace('-', '_')}={value or 'VALUE'}"
    return f"{message}. A config key is set without dashes, as in {example}"


def add_task_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--task NAME`, `--preset NAME` and `--config FILE`."""
    parser.add_argument("--task", metavar="NAME", help="a task that `unilab-tasks` lists")
    parser.add_argument("--preset", metavar="NAME", help="one of the task's presets")
    parser.add_argument(
        "--config", metavar="FILE", type=user_path, help="a YAML file to apply over the preset"
    )


def add_policy_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `RUN [KEY=VALUE ...]` and its alternative, `--task NAME --policy zero`."""
    parser.add_argument("run", nargs="?", metavar="RUN", help="a run's folder, or one checkpoint")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as seed=1")
    add_task_arguments(parser)
    parser.add_argument("--policy", choices=["zero"], help="use the zero action")


def chosen_policy(args: argparse.Namespace, schema: type[SetupT]) -> tuple[SetupT, Run | None]:
    """Return the config that the arguments select, and the run whose policy to use, if any."""
    from unilab_core.runs import Run
    from unilab_core.tasks import configure

    if args.task:
        overrides = [args.run, *args.overrides] if args.run else []
        if args.policy is None or (args.run and "=" not in args.run):
            raise UserError("Give either a RUN, or --task NAME with --policy zero.")
        preset = args.preset or "default"
        return configure(schema, args.task, preset, args.config, overrides), None
    if args.run is None or args.preset or args.config:
        raise UserError("Give a RUN, which has its own config, or --task NAME --policy zero.")
    run = Run.open(args.run)
    return run.setup(schema, args.overrides), None if args.policy else run


def list_tasks() -> None:
    """Run `unilab-tasks`."""
    description = "List the installed tasks and the packages that provide them, or a task's terms."
    parser = argparse.ArgumentParser(prog="unilab-tasks", description=description)
    parser.add_argument("task", nargs="?", metavar="NAME", help="a task, for --terms")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as env.mode=eval")
    parser.add_argument("--terms", action="store_true", help="list its weights and parameters")
    parser.add_argument("--preset", metavar="NAME", default="default", help="one of its presets")
    parser.add_argument(
        "--config", metavar="FILE", type=user_path, help="a YAML file to apply over the preset"
    )
    args = parse_arguments(parser, None)
    if bool(args.task) != args.terms:
        parser.error("NAME and --terms go together, as in `unilab-tasks NAME --terms`")
    if args.terms:
        _list_terms(args)
        return
    entries = installed_tasks()
    if not entries:
        print("No tasks are installed. Add a task's package with `pip install PATH_TO_PACKAGE`.")
    for entry in entries:
        print(f"{entry.name:<{max(len(other.name) for other in entries)}}  {package_of(entry)}")


def _list_terms(args: argparse.Namespace) -> None:
    from unilab_core.managers.overrides import list_terms
    from unilab_core.managers.runtime import ManagerRuntime
    from unilab_core.tasks import TolerantSetup, build, configure

    with reporting_errors():
        setup = configure(TolerantSetup, args.task, args.preset, args.config, args.overrides)
        one_env = setup.env.model_copy(update={"num_envs": 1})
        with build(setup.model_copy(update={"env": one_env})) as env:
            runtime = getattr(env, "runtime", None)
            if not isinstance(runtime, ManagerRuntime):
                raise UserError(f"The task {setup.task.name!r} is not written as terms.")
            lines = list_terms(runtime.cfg, runtime.rewards.weights.tolist())
    print("\n".join(lines))
