"""Opens the page."""

import socket

import viser

from unilab_core import UserError


def open_server(host: str, port: int) -> viser.ViserServer:
    # Viser tries port after port for ever if the address itself is at fault.
    try:
        family = socket.getaddrinfo(host, None)[0][0]
        with socket.create_server((host, 0), family=family) as probe:
            port = port or probe.getsockname()[1]
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot listen on {host!r}: {error}. Try 127.0.0.1.") from error
    server = viser.ViserServer(host, port, label="UniLab", verbose=False)
    server.gui.configure_theme(show_logo=False, show_share_button=False)
    server.gui.main_panel.dock_right()
    shown = f"[{host}]" if ":" in host else host
    print(f"Open http://{shown}:{server.get_port()} in a browser. Ctrl-C stops.", flush=True)
    return server
