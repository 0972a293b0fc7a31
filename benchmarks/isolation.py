"""Measuring in a process of its own, so that a fault on the GPU or a hang ends only one work."""

import importlib
import multiprocessing
import traceback

from figures import FAILED, Figure

PATIENCE_SECONDS = 45  # for each figure


class Isolated:
    """One process serves work after work, and another takes over when it has failed."""

    def __init__(self, module):
        self._module = module
        self._start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def figures(self, generator, *arguments):
        """What that function of the module yields, and then any failure as a figure."""
        try:
            self._pipe.send((generator, arguments))
            while isinstance(message := self._receive(), Figure):
                yield message
        except (EOFError, ConnectionError):
            message = "its process died"
        if message:
            yield Figure(generator.__name__, FAILED, 0, "", message)
            self._stop()
            self._start()

    def _receive(self):
        is_ready = self._pipe.poll(PATIENCE_SECONDS)
        return self._pipe.recv() if is_ready else f"no figure in {PATIENCE_SECONDS} s"

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._module, theirs))
        self._process.start()
        theirs.close()

    def _stop(self):
        self._pipe.close()
        self._process.join(2)
        self._process.kill()
        self._process.join()


def _serve(module, pipe):
    """Sends each work's figures, and then what went wrong or nothing."""
    importlib.import_module(module)
    while True:
        try:
            generator, arguments = pipe.recv()
        except EOFError:
            return
        try:
            for figure in generator(*arguments):
                pipe.send(figure)
            pipe.send("")
        except Exception as error:
            traceback.print_exc()
            pipe.send(repr(error)[:300])
