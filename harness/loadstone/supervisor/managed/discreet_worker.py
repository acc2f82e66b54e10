"""Hides the secrets of `nodes.command` in what a worker says, since it may quote the server and does not know them."""

from dataclasses import replace

from loadstone.dispatch.redaction import SECRETS
from loadstone.sdk.errors import LoadstoneError
from loadstone.supervisor.worker_process import WorkerProcess
from loadstone.trial.fault import Fault
from loadstone.trial.messages import Done, Note


class DiscreetWorker(WorkerProcess):
    def receive(self, seconds: float) -> Done | Note | Fault | None:
        try:
            message = super().receive(seconds)
        except LoadstoneError as error:
            raise type(error)(SECRETS.hide(str(error))) from None
        if isinstance(message, Note):
            return replace(message, text=SECRETS.hide(message.text))
        if isinstance(message, Fault):
            return replace(message, message=SECRETS.hide(message.message))
        return message
