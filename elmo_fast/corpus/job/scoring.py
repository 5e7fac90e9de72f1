"""What `score` computes: the same engine's blocks, with scores in place of their vectors."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from elmo_fast.corpus.job.embedding import Embedding
from elmo_fast.engine import Block, Record
from elmo_fast.engine.sentence_scores import SentenceScorer, Totals
from elmo_fast.model import Model
from elmo_fast.settings import Settings
from elmo_fast.text.sentences import Tokenizer


class Scoring(Embedding):
    def __init__(self, model: Model, name: str, settings: Settings, totals: Totals) -> None:
        super().__init__(model, name, replace(settings, sentence_markers=True), layers="top")
        assert model.softmax is not None
        self._scorer, self._totals = SentenceScorer(self.engine, model.softmax), totals
        if settings.warm_up is None and model.carried_state:
            self._scorer.warm_up()

    def blocks(self, records: Iterable[Record], tokenizer: Tokenizer) -> Iterator[Block]:
        for block in self.engine.embed(records, self._scorer.request(tokenizer)):
            scores = self._scorer.scores(block)
            self._totals.add(scores)
            yield block._replace(values=scores)
