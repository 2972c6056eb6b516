"""Only the user says where the viewer listens."""

import socket
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from unilab_core import Setup, UserError, tasks
from unilab_core.runs import Run
from unilab_viz import cli
from unilab_viz.gui import open_server
from unilab_viz.viewer import Viewer

STORED = "\nviser: {host: 127.0.0.2, port: 0, grid: true}\n"
TASK = ["--task", "cartpole"]


@pytest.fixture
def play(monkeypatch):
    """Return a function that plays, and returns the page's one address and its grid setting."""
    seen = []

    def look(viewer):
        (address,) = (
            connection.laddr
            for connection in psutil.Process().net_connections()
            if connection.status == "LISTEN" and connection.laddr.port == viewer.server.get_port()
        )
        with build_opener(ProxyHandler({})).open(f"http://{address.ip}:{address.port}") as page:
            assert page.status == 200
        seen.append((address, viewer.panel.grid.value))

    monkeypatch.setattr(Viewer, "run", look)
    return lambda *arguments: cli.play(["--policy", "zero", *arguments]) or seen.pop()


@pytest.fixture
def someone_elses_files(monkeypatch):
    """A run, and a preset of the same task, that both ask for an address."""
    Run.create(Path("run"), tasks.configure(Setup, "cartpole"))
    with Path("run/config.yaml").open("a") as config:
        config.write(STORED)
    Path("presets").mkdir()
    Path("presets/default.yaml").write_text(STORED)
    task = replace(tasks.load_task("cartpole"), presets=Path("presets"))
    monkeypatch.setattr(tasks, "load_task", lambda name: task)


@pytest.mark.usefixtures("someone_elses_files")
@pytest.mark.parametrize("source", [["run"], TASK])
def test_a_stored_address_is_not_used(play, source, capsys):
    address, grid = play(*source)
    assert (address.ip, grid) == ("127.0.0.1", True)
    assert 8080 <= address.port < 9080
    assert "is not used" in capsys.readouterr().out


@pytest.mark.usefixtures("someone_elses_files")
@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "viser.host=127.0.0.3", "viser.port=0"],
        [*TASK, "viser={host: 127.0.0.3, port: 0}"],
        [*TASK, "--config", "mine.yaml"],
    ],
)
def test_the_users_own_address_is_used(play, arguments):
    Path("mine.yaml").write_text(STORED.replace("127.0.0.2", "127.0.0.3"))
    assert play(*arguments)[0].ip == "127.0.0.3"


def test_a_taken_port_is_skipped(play, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        asked = taken.getsockname()[1]
        address, _ = play(*TASK, f"viser.port={asked}")
    assert address.port > asked
    assert f"Open http://127.0.0.1:{address.port} " in capsys.readouterr().out


def test_running_out_of_ports_is_an_error_and_not_a_hang():
    with ExitStack() as sockets:
        with suppress(OSError):  # it may be taken already
            sockets.enter_context(socket.create_server(("127.0.0.2", 65535)))
        with pytest.raises(UserError, match="No port from 65535"):
            open_server("127.0.0.2", 65535)
