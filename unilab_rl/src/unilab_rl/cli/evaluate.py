"""The `unilab-eval` command."""

import argparse
import json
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
        "--dataset", metavar="FOLDER", type=user_path, help="write the episodes for LeRobot"
    )
    parser.add_argument(
        "--instruction", metavar="TEXT", help="what the robot does, as the dataset's task"
    )
    args = parse_arguments(parser, argv)
    with reporting_errors(), redirect_stdout(sys.stderr):
        from unilab_rl.config import TrainSetup

        setup, run = chosen_policy(args, TrainSetup)

        from unilab_rl.evaluation.scoring import score
        from unilab_rl.tables import case_table, plain_console, score_table

        scores = score(setup, run, args.plot, args.video, args.dataset, args.instruction)
    if args.json:
        print(json.dumps(scores))
        return
    if cases := scores.pop("cases", None):
        plain_console().print(case_table(cases), "")
    plain_console().print(score_table({"trained" if run else "zero action": scores}))
