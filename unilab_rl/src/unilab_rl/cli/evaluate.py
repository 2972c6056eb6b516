"""The `unilab-eval` command."""

import argparse
import json
import re
import sys
from contextlib import redirect_stdout

from unilab_core.cli import add_policy_arguments, chosen_policy, parse_arguments, reporting_errors
from unilab_core.files import user_path


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="unilab-eval", description="Score a policy.")
    add_policy_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object only")
    parser.add_argument(
        "--plot", metavar="FILE", type=user_path, help="plot the episodes over time"
    )
    parser.add_argument(
        "--video", metavar="FILE", type=user_path, help="render one episode, as .mp4 or .gif"
    )
    parser.add_argument(
        "--camera",
        metavar="NAME",
        help="the video's: overview, side, front, behind, top, or a model's",
    )
    parser.add_argument("--size", metavar="WxH", type=_size, help="the video's (default: 640x480)")
    parser.add_argument(
        "--dataset", metavar="FOLDER", type=user_path, help="write the episodes for LeRobot"
    )
    parser.add_argument(
        "--instruction", metavar="TEXT", help="what the robot does, as the dataset's task"
    )
    args = parse_arguments(parser, argv)
    if (args.camera or args.size) and not args.video:
        parser.error("--camera and --size are a video's, so they need --video FILE")
    with reporting_errors(), redirect_stdout(sys.stderr):
        from unilab_rl.config import TrainSetup

        setup, run = chosen_policy(args, TrainSetup)

        from unilab_rl.evaluation.frames import Shot
        from unilab_rl.evaluation.scoring import SHARE_PREFIX, score
        from unilab_rl.tables import case_table, plain_console, score_table, share_table

        shot = Shot(args.camera or Shot().camera, args.size or Shot().size)
        scores = score(setup, run, args.plot, args.video, args.dataset, args.instruction, shot)
    if args.json:
        print(json.dumps(scores))
        return
    if cases := scores.pop("cases", None):
        plain_console().print(case_table(cases), "")
    paid = [name for name in scores if name.startswith(SHARE_PREFIX)]
    if shares := {name.removeprefix(SHARE_PREFIX): scores.pop(name) for name in paid}:
        plain_console().print(share_table(shares), "")
    plain_console().print(score_table({"trained" if run else "zero action": scores}))


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)[xX×](\d+)", text)):
        raise argparse.ArgumentTypeError(f"give pixels as in 1280x720, not {text!r}")
    return int(match[1]), int(match[2])
