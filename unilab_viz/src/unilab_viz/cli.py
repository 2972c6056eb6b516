"""`unilab-play` and `unilab-view`."""

import argparse
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from unilab_core.cli import (
    add_policy_arguments,
    add_task_arguments,
    chosen_policy,
    parse_arguments,
    reporting_errors,
)
from unilab_core.errors import UserError
from unilab_core.paths import user_path

if TYPE_CHECKING:
    from unilab_viz.config import ViserCfg

_WORLDS = 4
_ADDRESS = {"host", "port"}


def play(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="unilab-play", description="Watch a policy in a browser.")
    add_policy_arguments(parser)
    args = parse_arguments(parser, argv)
    with reporting_errors():
        _play(args)


def view(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="unilab-view", description="Show a model or a task.")
    parser.add_argument("run", nargs="?", metavar="MODEL", help="an MJCF or URDF file")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as viser.port=9000")
    add_task_arguments(parser)
    parser.set_defaults(policy="zero")
    args = parse_arguments(parser, argv)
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
    ModelView(user_path(args.run), ViserCfg.parse(values["viser"], "viser.")).run()


def _play(args: argparse.Namespace) -> None:
    import torch

    from unilab_core.tasks import build
    from unilab_viz.checkpoints import Checkpoints
    from unilab_viz.config import PlaySetup
    from unilab_viz.player import Player
    from unilab_viz.viewer import Viewer

    setup, run = chosen_policy(args, PlaySetup)
    cfg = _at_own_address(setup.viser, args)
    changes: dict[str, object] = {"mode": "play"}
    # Training's number of worlds would not play in real time.
    if not any(str(item).startswith("env.num_envs=") for item in (args.run, *args.overrides)):
        changes["num_envs"] = min(setup.env.num_envs, _WORLDS)
    torch.set_num_threads(1)
    with build(setup.model_copy(update={"env": setup.env.model_copy(update=changes)})) as env:
        policy = Checkpoints(run, env, cfg.follow_training) if run else None
        player = Player(env, policy, cfg.pause_on_done)
        if player.waiting:
            print("Waiting for the run's first checkpoint.", flush=True)
        with closing(Viewer(player, cfg)) as viewer:
            viewer.run()


def _at_own_address(cfg: "ViserCfg", args: argparse.Namespace) -> "ViserCfg":
    """A run or a preset may be a stranger's, so only what the user wrote says where to listen."""
    from unilab_core.config import merge, read_yaml

    written = read_yaml(args.config) if args.config else {}
    typed = [args.run, *args.overrides] if args.task and args.run else args.overrides
    own = merge([written, typed]).get("viser") or {}
    chosen = cfg.parse(cfg.model_dump(exclude=_ADDRESS - set(own)))
    if chosen != cfg:
        print("The viser.host or viser.port that a run or a preset holds is not used.")
    return chosen
