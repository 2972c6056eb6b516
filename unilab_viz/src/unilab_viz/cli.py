"""The commands `unilab-play` and `unilab-view`. They import lazily, so that --help is quick."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from unilab_core import UserError
from unilab_core.cli import (
    add_policy_arguments,
    add_task_arguments,
    chosen_policy,
    parse_arguments,
    reporting_errors,
)
from unilab_core.files import user_path

if TYPE_CHECKING:
    from unilab_viz.config import ViserCfg

_DEFAULT_MAX_ENVS = 4
_USER_ONLY_KEYS = {"renderer", "host", "port"}


def play(argv: list[str] | None = None) -> None:
    """Run `unilab-play`."""
    parser = argparse.ArgumentParser(prog="unilab-play", description="Watch a policy in a browser.")
    add_policy_arguments(parser)
    args = parse_arguments(parser, argv)
    with reporting_errors():
        _play(args)


def view(argv: list[str] | None = None) -> None:
    """Run `unilab-view`."""
    parser = argparse.ArgumentParser(prog="unilab-view", description="Show a model or a task.")
    parser.add_argument("run", nargs="?", metavar="MODEL", help="an MJCF or URDF file")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as viser.port=9000")
    add_task_arguments(parser)
    parser.set_defaults(policy="zero")
    args = parse_arguments(parser, argv)
    if bool(args.task) == bool(args.run and ("=" not in args.run or Path(args.run).is_file())):
        parser.error("give either a MODEL file or --task NAME")
    with reporting_errors():
        if args.task:
            _play(args)
        else:
            _view_model(args)


def _view_model(args: argparse.Namespace) -> None:
    from unilab_core.config import merge
    from unilab_viz.config import ViserCfg
    from unilab_viz.model_view import ModelView

    values = merge([{"viser": {}}, args.overrides])
    message = "A model takes only viser.host and viser.port."
    if list(values) != ["viser"] or args.preset or args.config:
        raise UserError(message)
    cfg = ViserCfg.parse(values["viser"], "viser.")
    if cfg.renderer != "viser":
        raise UserError(f"{message} Its sliders need the viser renderer.")
    ModelView(user_path(args.run), cfg).run()


def _play(args: argparse.Namespace) -> None:
    import torch

    from unilab_viz import playing
    from unilab_viz.config import PlaySetup

    setup, run = chosen_policy(args, PlaySetup)
    cfg = _without_stored_address(setup.viser, args)
    changes: dict[str, object] = {"mode": "play"}
    # As many envs as in training would not play in real time.
    if not any(str(item).startswith("env.num_envs=") for item in (args.run, *args.overrides)):
        changes["num_envs"] = min(setup.env.num_envs, _DEFAULT_MAX_ENVS)
    torch.set_num_threads(1)
    env = setup.env.model_copy(update=changes)
    playing.play(setup.model_copy(update={"env": env, "viser": cfg}), run)


def _without_stored_address(cfg: "ViserCfg", args: argparse.Namespace) -> "ViserCfg":
    """Ignore the renderer, host and port of a run or a preset, which may be someone else's."""
    from unilab_core.config import merge, read_yaml

    from_file = read_yaml(args.config) if args.config else {}
    overrides = [args.run, *args.overrides] if args.task and args.run else args.overrides
    from_user = merge([from_file, overrides]).get("viser") or {}
    chosen = cfg.parse(cfg.model_dump(exclude=_USER_ONLY_KEYS - set(from_user)))
    if chosen != cfg:
        print("The viser.renderer, host or port that a run or a preset holds is not used.")
    return chosen
