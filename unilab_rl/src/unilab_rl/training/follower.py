"""Every rank but the first, which alone logs, evaluates, writes checkpoints and decides to stop."""

from collections.abc import Callable
from contextlib import closing, suppress

from unilab_core import UserError
from unilab_rl.config import TrainSetup
from unilab_rl.ranks import Ranks
from unilab_rl.training.checkpoints import read_checkpoint
from unilab_rl.training.stopping import StopRequest
from unilab_rl.training.store import RunStore
from unilab_rl.training.trainer import Trainer, open_collector


def follow(ranks: Ranks) -> None:
    run, overrides = ranks.listen()
    setup = run.setup(TrainSetup, overrides)
    with StopRequest(), closing(open_collector(setup, ranks)) as collector:
        trainer = Trainer(setup, collector, ranks)
        store = RunStore(run, trainer, setup.train.keep_checkpoints)

        def save_replay(checkpoint_id: str) -> None:
            with suppress(UserError):  # resuming then refills replay
                store.save_replay(checkpoint_id)

        orders: dict[str, Callable[..., object]] = {
            "restore": lambda path: store.restore(read_checkpoint(path)),
            "begin": trainer.begin,
            "iterate": trainer.iterate,
            "state_dict": trainer.state_dict,
            "save_replay": save_replay,
        }
        while (order := ranks.listen()) != ("stop",):
            orders[order[0]](*order[1:])
