"""Encoding images as an H.264 video."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import numpy as np

from unilab_core import UserError


def require_ffmpeg() -> None:
    if not find_spec("imageio_ffmpeg"):
        raise UserError(
            "An .mp4 needs `pip install imageio-ffmpeg`, which is the extra `unilab-rl[video]`."
        )


def write_mp4(
    path: Path, frames: Iterator[np.ndarray], fps: float, options: Sequence[str] = ()
) -> None:
    """Pipe (height, width, 3) frames to ffmpeg, with any further `options` for its output.

    imageio's own writer ignores ffmpeg's exit status, and so a full disk.
    """
    from imageio_ffmpeg import get_ffmpeg_exe

    first = next(frames)
    height, width, _ = first.shape
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
    arguments = f"-v error -y {source} -c:v libx264 -pix_fmt yuv420p -f mp4".split()
    command = [get_ffmpeg_exe(), *arguments, *options, str(path.absolute())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin
        with suppress(BrokenPipeError):  # ffmpeg has stopped, and its error is raised below
            for frame in chain([first], frames):
                ffmpeg.stdin.write(frame.tobytes())
        _, errors = ffmpeg.communicate()
    if ffmpeg.returncode or errors:
        raise UserError(f"ffmpeg failed. {errors.decode(errors='replace').strip()}")
