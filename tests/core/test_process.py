import os
import sys

import cloudpickle

from sojourn.core.process import tolerating_closed_output


def test_a_stream_that_was_taken_earlier_is_tolerant_too_and_can_go_to_workers(monkeypatch):
    reader, writer = os.pipe()
    with os.fdopen(writer, "w") as held:
        monkeypatch.setattr(sys, "stdout", held)
        with tolerating_closed_output():
            print("read", file=held, flush=True)
            assert os.read(reader, 99) == b"read\n"
            os.close(reader)
            print("dropped", file=held, flush=True)
            assert cloudpickle.loads(cloudpickle.dumps(held)) is held
