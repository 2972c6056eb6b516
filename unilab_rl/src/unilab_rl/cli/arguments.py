"""Arguments that several commands take."""

import argparse
from pathlib import Path


def add_task_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", metavar="NAME", help="a task that `unilab-tasks` lists")
    parser.add_argument("--preset", metavar="NAME", help="one of the task's presets")
    parser.add_argument("--config", metavar="FILE", type=Path, help="YAML on top of the preset")
