"""Messages between the trainer and its own collector process."""

import io
import pickle
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor


class _ArrayPickler(pickle.Pickler):
    """Sends tensors as host arrays, which is many times faster than torch's own way."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return torch.from_numpy, (value.numpy(force=True),)
        return NotImplemented


def send(connection: Connection, message: object) -> None:
    stream = io.BytesIO()
    _ArrayPickler(stream, pickle.HIGHEST_PROTOCOL).dump(message)
    connection.send_bytes(stream.getbuffer())
