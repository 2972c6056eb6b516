"""The collector process. It answers requests until the trainer's end of the socket closes."""

import signal
import sys
import traceback
from contextlib import closing, suppress
from multiprocessing.connection import Connection

from unilab_core import UserError
from unilab_core.tasks import validate
from unilab_core.terminal import outliving_the_reader
from unilab_rl.config import TrainSetup
from unilab_rl.flash_sac.actor import actor_spec, build_actor
from unilab_rl.hardware import use_threads
from unilab_rl.training.channel import send
from unilab_rl.training.collector import Collector
from unilab_rl.training.stopping import STOP_SIGNALS


def serve(connection: Connection) -> None:
    sys.path[:], config = connection.recv()
    setup = validate(TrainSetup, config["task"]["name"], config)
    use_threads(1)
    with closing(Collector(setup)) as collector:
        shape, cfg = collector.shape, setup.algo.actor
        spec = actor_spec(cfg, shape.layout.actor_size, shape.action_size)
        actor = build_actor(cfg.name, spec).to(collector.env.device)
        weights = list(actor.state_dict().values())
        send(connection, shape)
        while True:
            method, *arguments = connection.recv()
            if method == "collect":
                for mine, latest in zip(weights, arguments.pop(), strict=True):
                    mine.copy_(latest)
                arguments.append(actor)
            send(connection, getattr(collector, method)(*arguments))


def main() -> None:
    # A scheduler signals every process of a job; the trainer still needs this one for its save.
    for stop in STOP_SIGNALS:
        signal.signal(stop, signal.SIG_IGN)
    connection = Connection(int(sys.argv[1]))
    try:
        with outliving_the_reader():
            serve(connection)
    except Exception as error:
        crash = UserError(f"The collector process failed.\n{traceback.format_exc().rstrip()}")
        with suppress(OSError):  # the trainer has gone, which is how this process is told to end
            send(connection, error if type(error) is UserError else crash)


if __name__ == "__main__":
    main()
