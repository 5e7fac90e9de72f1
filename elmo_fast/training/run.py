"""A whole run: read the corpus, resume if there is a checkpoint, train, report and save."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from tqdm import tqdm

from elmo_fast.checkpoints.metadata import metadata_of, with_metadata
from elmo_fast.checkpoints.reading import reading
from elmo_fast.model import Model
from elmo_fast.model.config import Config
from elmo_fast.training import folder
from elmo_fast.training.processes import Processes
from elmo_fast.training.settings import (
    CONTINUED_PASSES,
    DEFAULT_PASSES,
    MOST_SOFTMAX_STEPS,
    Settings,
    TrainingError,
)
from elmo_fast.training.start import fingerprint, first_start, resumed_start
from elmo_fast.training.text import Text
from elmo_fast.training.trainer import Trainer

_MOST_UNKNOWN_SHARE = 0.3
_DIFFERENCES = {"corpus": "another corpus", "from": "another model to start from"}


def train(
    sentences: Iterable[Sequence[str]],
    output: Path,
    model: Config | Model,
    settings: Settings,
    processes: Processes,
    *,
    steps: int | None,
    checkpoint_every: int,
    compute_type: str = "float32",
    held_out: Iterable[Sequence[str]] | None = None,
    tokenizer: str | None = None,
    language: str | None = None,
    command: Mapping[str, Any] | None = None,
) -> Trainer:
    """Train a new model of a config, or continue a model. To resume, its config is enough.

    Args:
        output: a folder that the caller has claimed.
        steps: how many to take, not counting those that first fit the softmax alone.
        tokenizer, language: what split the sentences, to be stored with the model.
        command: kept in the checkpoint, for the caller to resume with.
    """
    leads = processes.rank == 0
    bar_off = None if leads else True  # None: only on a terminal

    def report(line: str) -> None:
        if leads:
            tqdm.write(line, sys.stderr)

    config, source = (model.config, model) if isinstance(model, Model) else (model, None)
    saved = folder.read_checkpoint(output)
    sentences = tqdm(sentences, "reading", unit=" sentences", leave=False, disable=bar_off)
    text = Text(sentences, output, held_out)
    corpus_tokens = text.predictions(text.training)
    pass_steps = corpus_tokens / (settings.batch_size * settings.unroll * processes.count)

    if settings.softmax_steps is None:
        is_needed = source is not None and source.softmax is None and not settings.freeze
        one_pass = min(math.ceil(pass_steps), MOST_SOFTMAX_STEPS)
        settings = replace(settings, softmax_steps=one_pass if is_needed else 0)
    run = asdict(config) | asdict(settings)
    run |= {"corpus": text.fingerprint, "processes": processes.count}
    run["from"] = fingerprint(source) if source else saved and saved["run"].get("from")
    if saved:
        _check_same_run(output, saved["run"], run)
        with reading(output / folder.CHECKPOINT, "checkpoint"):
            start = resumed_start(saved, text)
            trainer = Trainer(config, settings, text, start, processes, compute_type)
            trainer.load_state_dict(saved["trainer"])
    else:
        start = first_start(text, settings.vocabulary_size, source)
        trainer = Trainer(config, settings, text, start, processes, compute_type)
    inherited = saved["metadata"] if saved else _first_metadata(source, settings)
    metadata = inherited | {"tokenizer": tokenizer, "language": language}
    lasting: dict[str, Any] = {
        "run": run,
        "start": start.describe(),
        "metadata": metadata,
        "command": command or {},
    }
    saved_step = trainer.steps_done
    if len(set(processes.gather(repr((run, saved_step, steps, checkpoint_every))))) > 1:
        raise TrainingError(
            "the processes differ in their corpus, settings or checkpoint. "
            "Each must read the same files, and see the same output folder"
        )

    first_steps = settings.softmax_steps or 0
    steps = steps or math.ceil((CONTINUED_PASSES if run["from"] else DEFAULT_PASSES) * pass_steps)
    last_step = first_steps + steps

    def name_of(step: int, of: bool = False) -> str:
        name, total = ("softmax step", first_steps) if 0 < step <= first_steps else ("step", steps)
        number = step - first_steps if step > first_steps else step
        return f"{name} {number:,}" + f" of {total:,}" * of

    def held_out_score() -> str:
        forward, backward = trainer.held_out_perplexity()
        return f"held-out perplexity {forward:,.1f} forward and {backward:,.1f} backward"

    unknown = text.counts[trainer.model.is_unknown].sum() / text.counts.sum()
    if saved:
        report(f"resuming after {name_of(saved_step)}")
    elif source and source.softmax and unknown > _MOST_UNKNOWN_SHARE:
        raise TrainingError(
            f"the model's softmax lacks {unknown:.0%} of the corpus's tokens, and cannot learn "
            "them. Pass --new-softmax, or split the text as the model's own was (--tokenizer)"
        )
    report(
        f"{corpus_tokens:,} tokens to train on, {text.predictions(text.held_out):,} held out, "
        f"{len(start.words):,} classes to predict, {unknown:.1%} unknown; "
        f"{steps:,} steps make {steps / pass_steps:,.1f} passes"
    )
    if saved_step >= last_step:
        report("no step is left; raise --steps to train further")
    del saved, start

    losses = []
    try:
        if not saved_step:
            report(f"before training: {held_out_score()}")
        with tqdm(total=last_step, initial=saved_step, unit=" steps", disable=bar_off) as bar:
            while trainer.steps_done < last_step:
                losses.append(trainer.step(last_step))
                bar.set_postfix_str(f"loss {losses[-1]:.3f}", refresh=False)
                bar.update()
                done = trainer.steps_done
                if (done - first_steps) % checkpoint_every and done < last_step:
                    continue
                score = held_out_score()  # first, so that weights that diverged are never saved
                state = trainer.state_dict()
                if leads:
                    folder.write_checkpoint(output, **lasting, trainer=state)
                    folder.write_model(output, with_metadata(trainer.model.export(), metadata))
                saved_step = done
                report(f"{name_of(done, of=True)}: loss {fmean(losses):.3f}, {score}")
                losses.clear()
    except FloatingPointError as error:
        kept = f"The checkpoint of {name_of(saved_step)} is intact"
        raise TrainingError(
            f"after {name_of(trainer.steps_done)}, {error}. "
            f"{kept if saved_step else 'None is saved'}. Run again with a lower --learning-rate"
        ) from error
    except torch.OutOfMemoryError as error:
        raise TrainingError("out of memory; lower --batch-size or --unroll") from error
    if leads:  # a kill between the last checkpoint and its model would leave no step to write it
        folder.write_model(output, with_metadata(trainer.model.export(), metadata))
    report(f"the model is in {output}")
    return trainer


def _first_metadata(source: Model | None, settings: Settings) -> dict[str, Any]:
    """What the result inherits from the model that it continues."""
    if source is None:
        return {}
    if not settings.freeze:
        # The biLM learns to read sentence markers, and the mixes were fitted to its old vectors.
        source = replace(source, sentence_markers=True, mixes=())
    return metadata_of(source)


def _check_same_run(output: Path, saved: dict[str, Any], asked: dict[str, Any]) -> None:
    changes = [
        _DIFFERENCES.get(name) or f"{name} {saved.get(name)} (not {value})"
        for name, value in asked.items()
        if saved.get(name) != value and name != "learning_rate"
    ]
    if changes:
        raise TrainingError(
            f"{output} holds a run with {', '.join(changes)}. "
            "Resume it with what it began with, or choose another folder"
        )
