"""One corpus into one output: whether to start, resume or refuse, and then the run itself."""

import gc
import json
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from elmo_fast import migrations
from elmo_fast._version import __version__
from elmo_fast.corpus.corpus import Corpus, Entry, Tally
from elmo_fast.corpus.job.partial_output import PartialOutput
from elmo_fast.corpus.job.writing import Printing, Progress, Writing
from elmo_fast.corpus.writers import Output
from elmo_fast.errors import Float16RangeError
from elmo_fast.files import Source, are_same, can_read_twice, check_input, refuse_to_overwrite
from elmo_fast.text.tokenizers import TOKENIZERS, make_tokenizer, name_of

if TYPE_CHECKING:
    from elmo_fast.corpus.job.embedding import Embedding
    from elmo_fast.corpus.splitter import Splitter
    from elmo_fast.engine import Block


class Summary(NamedTuple):
    whole: Progress
    earlier: Progress  # the part that earlier runs did
    seconds: float | None = None  # of this run, less the loading of the model; None for no work
    first_tokens: Sequence[str] = ()
    skipped_rows: int = 0


class _Plan(NamedTuple):
    work: "Embedding"
    splitter: "Splitter"
    survey: Tally | None  # a pipe has none
    description: dict[str, Any]


@dataclass
class Job:
    """What `embed` and `score` both run.

    Attributes:
        load: gives the work, from an earlier run's tuning or None. It is called late, so that a
            mistake is refused at once.
        report: is told how many records are done, and of how many.
        tell: is given a message for the user, if the job stops with work that can be resumed.
    """

    corpus: Corpus
    output: Output
    load: Callable[[Any], "Embedding"]
    other_inputs: Sequence[Source] = ()
    resume: bool = False
    overwrite: bool = False
    report: Callable[[int, int | None], None] = lambda done, total: None
    tell: Callable[[str], None] = lambda message: None

    def run(self) -> Summary:
        source, self._started = self.corpus.source, time.monotonic()
        check_input(source)
        files = self.corpus.reading.files(source)
        for other in self.other_inputs if os.path.isdir(source) else ():
            if any(are_same(other, file) for file in files):
                raise ValueError(f"{other} would be read as part of {source}; move it elsewhere")
        if self.output.is_standard_output:
            plan = self._plan(*self._survey_and_load())
            return self._compute(plan, Progress(), lambda: Printing(self.output, self.corpus))
        for path in self.output.path, *self.output.files:
            if path.exists() and not path.is_file():
                raise ValueError(f"the output must be an ordinary file, and {path} is not")
            if os.path.isdir(source) and path.resolve().is_relative_to(Path(source).resolve()):
                raise ValueError(f"{path} would be read as part of {source}; write it elsewhere")
        partial = PartialOutput(*self.output.files)
        written = [*self.output.files, *partial.paths]
        refuse_to_overwrite([*files, *self.other_inputs], written)
        with partial.claimed():
            try:
                return self._run(partial)
            except BaseException:
                if partial.exists and partial.state is not None:
                    kept = f"{partial.state['progress']['records']:,} records are kept"
                    self.tell(f"{kept} in {partial.folder}; --resume goes on from there")
                raise

    def _run(self, partial: PartialOutput) -> Summary:
        if partial.exists and self.resume:
            partial.load()
        elif partial.exists and not self.overwrite and self.output.is_resumable:
            raise FileExistsError(
                f"{partial.folder} holds an unfinished run; add --resume to go on with it, "
                "or --overwrite to start again"
            )
        existing = next((path for path in self.output.files if path.exists()), None)
        finished = self.output.read_record() if self.resume and partial.state is None else None
        if existing and not self.overwrite and not finished:
            raise FileExistsError(f"{existing} exists; add --overwrite to replace it")
        survey, work = self._survey_and_load((partial.state or {}).get("tuning"))
        refuse_to_overwrite(work.model.files, [*self.output.files, *partial.paths])

        # A pipe that is read for comparison cannot then be embedded.
        if finished and (survey or not self.overwrite):
            _, change = self._plan_after(finished, survey or self.corpus.survey(), work)
            if change is None:
                whole = Progress(**finished["counts"])
                return Summary(whole, whole)
            if not self.overwrite:
                raise FileExistsError(f"{existing} exists, but {change}; --overwrite replaces it")

        if partial.state is None:
            partial.discard()
            plan, earlier = self._plan(survey, work), Progress()
        else:
            plan, change = self._plan_after(partial.state["job"], survey, work)
            if change:
                raise _cannot_resume(partial, change)
            earlier = Progress(**partial.state["progress"])
        state = {"job": plan.description, "tuning": work.engine.backend.tuning}
        try:
            return self._compute(
                plan,
                earlier,
                lambda: Writing(
                    self.output, partial, self.corpus, work.vector_shape, state, earlier
                ),
            )
        except _InputChangedError:
            raise _cannot_resume(partial, "the input has changed") from None

    def _survey_and_load(self, tuning: Any = None) -> tuple[Tally | None, "Embedding"]:
        survey = self.corpus.survey() if can_read_twice(self.corpus.source) else None
        loading = time.monotonic()
        work = self.load(tuning)
        self._started += time.monotonic() - loading
        return survey, work

    def _plan(self, survey: Tally | None, work: "Embedding", tokenizer: Any = None) -> _Plan:
        from elmo_fast.corpus.splitter import Splitter  # late, so that --help needs no torch

        corpus, settings, pooled = self.corpus, work.settings, work.request.pooling is not None
        splitter = Splitter.of(corpus, settings, work.model, pooled)
        splitter.tokenizer = tokenizer or splitter.tokenizer
        if not pooled and corpus.words is None:
            most = self.output.most_tokens(work.vector_shape)
            splitter.max_tokens = min(splitter.max_tokens, most)
        description = {
            "release": __version__,
            "releases": [__version__],
            "model": work.identity,
            "input": self._describe_input(survey),
            # FASTA implies its tokenizer, so there the user has not chosen one either.
            "tokenizer_is_default": settings.tokenizer is None or corpus.reading.format == "fasta",
            "settings": {
                **work.description,
                **corpus.settings,
                "tokenizer": name_of(splitter.tokenizer),
                "language": getattr(splitter.tokenizer, "language", None) or None,
                "output_dtype": self.output.dtype,
                "forget_sentences": self.output.forget_sentences,
            },
        }
        # As it will be when it is read back.
        return _Plan(work, splitter, survey, json.loads(json.dumps(description)))

    def _plan_after(
        self, stored: Mapping[str, Any], survey: Tally | None, work: "Embedding"
    ) -> tuple[_Plan, str | None]:
        """The plan that goes on from a stored job, and what makes this one another job."""
        plan = self._plan(survey, work)
        if "settings" not in stored:
            return plan, "it was not written by this command"
        now = plan.description["settings"]
        before = migrations.job_description(stored, now, work.model.sentence_markers)
        old = before["settings"]
        is_unstated = plan.description["tokenizer_is_default"]
        if is_unstated and before["tokenizer_is_default"] and old["tokenizer"] in TOKENIZERS:
            # If the default has changed since the job began, the job keeps the one that it had.
            plan = self._plan(survey, work, make_tokenizer(old["tokenizer"], old["language"]))
        plan.description["releases"] = list(dict.fromkeys([*before["releases"], __version__]))
        return plan, _change(before, plan.description)

    def _describe_input(self, tally: Tally | None) -> dict[str, Any]:
        return {
            "name": os.path.basename(os.path.normpath(self.corpus.source)),
            "records": tally and tally.records,
            "digest": tally and tally.digest,
        }

    def _compute(
        self, plan: _Plan, earlier: Progress, open_output: Callable[[], Writing | Printing]
    ) -> Summary:
        (work, splitter, survey, description), corpus, tally = plan, self.corpus, Tally()
        check = not earlier.records  # a job that has begun goes on as it began
        if survey and survey.longest > splitter.max_tokens:
            deque(splitter.blocks(check), 0)  # only the tokenizer can tell whether it is too long
        entries = splitter.entries(tally, self.output.format == "hdf5", check)
        if _digest_after(earlier.records, entries) != earlier.digest:
            raise _InputChangedError
        progress, total = earlier, corpus.shard.size(survey.records) if survey else None
        self.report(progress.records, total)

        with _rare_garbage_collection(), closing(open_output()) as output:
            try:
                for block in work.blocks(splitter.records(entries), splitter.tokenizer):
                    progress = self._advanced(progress, block, work.count_cut(block.text))
                    output.add(block, progress)
                    self.report(progress.records, total)
            except Float16RangeError as error:
                entry = error.record.payload
                problem = "its vectors are too large for --output-dtype float16"
                raise corpus.error(problem, entry.line, entry.source) from None
            if survey and survey.digest != tally.digest:
                raise corpus.error("the file changed while it was being read")
            whole = replace(progress, records=corpus.shard.size(tally.records), digest=None)
            counts = {
                name: value for name, value in asdict(whole).items() if value not in (None, {})
            }
            read = self._describe_input(tally)
            read |= {"skipped_rows": tally.skipped_rows.tolist()} if tally.skipped_rows else {}
            output.finish({**description, "input": read, "counts": counts})
        seconds = time.monotonic() - self._started
        return Summary(whole, earlier, seconds, splitter.first_tokens, len(tally.skipped_rows))

    def _advanced(self, before: Progress, block: "Block", cut_tokens: int) -> Progress:
        last, uses = block.records[-1].payload, Counter(before.uses)
        if self.corpus.words is not None:
            uses.update(use.word for record in block.records for use in record.payload.uses)
        return Progress(
            self.corpus.shard.size(last.number + 1),
            before.tokens + len(block.text.tokens),
            before.cut_tokens + cut_tokens,
            dict(uses),
            last.digest,
        )


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Records that wait for their vectors would set off Python's collector every few hundred.

    It would find nothing, and would take longer over it than a GPU needs for those records.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(500_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class _InputChangedError(Exception):
    """A pipe does not begin as it did in the run that is resumed."""


def _change(before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """What makes two descriptions different jobs. The release and the names of files do not."""
    if before["model"]["fingerprint"] != now["model"]["fingerprint"]:
        return f"the model has changed (it was {before['model']['name']})"
    for name, value in now["settings"].items():
        if (old := before["settings"].get(name)) != value:
            if name == "words":  # only their digest is stored
                return "--words has changed"
            flag = f"--{name.replace('_', '-')}"
            advice = f" (add {flag} to go on)" if old is True and value is False else ""
            return f"{flag} has changed from {old} to {value}{advice}"
    if before["input"]["digest"] != now["input"]["digest"]:
        return "the input has changed"
    return None


def _cannot_resume(partial: PartialOutput, change: str) -> ValueError:
    partial.state = None  # so that --resume is not suggested
    return ValueError(
        f"{partial.folder} cannot be resumed: {change}. "
        "To start again, use --overwrite without --resume"
    )


def _digest_after(count: int, entries: Iterator[Entry]) -> str | None:
    """Skips so many entries, and gives the last one's digest."""
    return (
        next((entry.digest for entry in islice(entries, count - 1, count)), None) if count else None
    )
