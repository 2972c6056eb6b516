"""Opens the page."""

import errno
import socket

import viser

from unilab_core import UserError
from unilab_viz.sliders import keep_arrow_keys_to_sliders

_PORTS = 65536


def open_server(host: str, port: int) -> viser.ViserServer:
    try:
        port = _free_port(host, port)
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot listen on {host!r}: {error}. Try 127.0.0.1.") from error
    server = viser.ViserServer(host, port, label="UniLab", verbose=False)
    server.gui.configure_theme(show_logo=False, show_share_button=False)
    server.gui.main_panel.dock_right()
    keep_arrow_keys_to_sliders(server.gui)
    shown = f"[{host}]" if ":" in host else host
    print(f"Open http://{shown}:{server.get_port()} in a browser. Ctrl-C stops.", flush=True)
    return server


def _free_port(host: str, first: int) -> int:
    """Viser would search too, but it hangs if the address is at fault or the ports run out."""
    family = socket.getaddrinfo(host, None)[0][0]
    for port in range(first, _PORTS):
        try:
            with socket.create_server((host, port), family=family) as probe:
                return int(probe.getsockname()[1])
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
    raise UserError(f"No port from {first} up is free. Choose a lower viser.port.")
