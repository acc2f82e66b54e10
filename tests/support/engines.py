"""Runs a model in the engine and collects what comes of each sample."""

from queue import SimpleQueue

from loadstone import Resources, Signature
from loadstone.engine.engine import Engine, InlineEngine
from loadstone.trial.engine_settings import EngineSettings


class Collector:
    def __init__(self):
        self.ended = SimpleQueue()

    def answered(self, answers):
        for ticket, outputs, *_ in answers:
            self.ended.put((ticket, outputs))

    def failed(self, ticket, fault, sent=-1):
        self.ended.put((ticket, fault.message))


def start(model, signature=None, resources=None, isolate=False, **settings):
    engine = (InlineEngine if settings.get("inline") else Engine)(
        model, signature or Signature(), resources or Resources(), EngineSettings(**settings), isolate_failures=isolate
    )
    engine.start(sink := Collector())
    return engine, sink.ended


def run(model, queries, **options):
    engine, ended = start(model, **options)
    tickets = 0
    for query in queries:
        engine.submit(tickets, query)
        tickets += len(query)
    engine.close()
    outcomes = sorted((ended.get() for _ in range(ended.qsize())), key=lambda outcome: outcome[0])
    assert [ticket for ticket, _ in outcomes] == list(range(tickets)), "each sample ends exactly once"
    return [outcome for _, outcome in outcomes]
