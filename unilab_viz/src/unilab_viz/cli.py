"""`unilab-play` and `unilab-view`."""

import argparse
from contextlib import closing
from pathlib import Path

from unilab_core.cli import (
    add_policy_arguments,
    add_task_arguments,
    chosen_policy,
    reporting_errors,
)
from unilab_core.errors import UserError

_WORLDS = 4


def play(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="unilab-play", description="Watch a policy in a browser.")
    add_policy_arguments(parser)
    args = parser.parse_intermixed_args(argv)
    with reporting_errors():
        _play(args)


def view(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="unilab-view", description="Show a model or a task.")
    parser.add_argument("run", nargs="?", metavar="MODEL", help="an MJCF or URDF file")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as viser.port=9000")
    add_task_arguments(parser)
    parser.set_defaults(policy="zero")
    args = parser.parse_intermixed_args(argv)
    if bool(args.task) == bool(args.run and ("=" not in args.run or Path(args.run).is_file())):
        parser.error("give either a MODEL file or --task NAME")
    with reporting_errors():
        _play(args) if args.task else _view_model(args)


def _view_model(args: argparse.Namespace) -> None:
    from unilab_core.config import merge
    from unilab_viz.config import ViserCfg
    from unilab_viz.model_view import ModelView

    values = merge([{"viser": {}}, args.overrides])
    if list(values) != ["viser"] or args.preset or args.config:
        raise UserError("A model takes only viser.host and viser.port.")
    ModelView(Path(args.run).expanduser(), ViserCfg.parse(values["viser"], "viser.")).run()


def _play(args: argparse.Namespace) -> None:
    import torch

    from unilab_core.tasks import build
    from unilab_viz.config import PlaySetup
    from unilab_viz.player import Player
    from unilab_viz.viewer import Viewer

    setup, run = chosen_policy(args, PlaySetup)
    changes: dict[str, object] = {"mode": "play"}
    # Training's number of worlds would not play in real time.
    if not any(str(item).startswith("env.num_envs=") for item in (args.run, *args.overrides)):
        changes["num_envs"] = min(setup.env.num_envs, _WORLDS)
    torch.set_num_threads(1)
    policy = run.load_policy() if run else None
    with build(setup.model_copy(update={"env": setup.env.model_copy(update=changes)})) as env:
        player = Player(env, policy, setup.viser.pause_on_done)
        with closing(Viewer(player, setup.viser, run)) as viewer:
            viewer.run()
