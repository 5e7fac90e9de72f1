"""One step of training, the held-out score, and the state that resumes both."""

from typing import Any

import torch

from elmo_fast.model.config import Config
from elmo_fast.model.weights import CHAR_TABLE
from elmo_fast.training.batches import Batches, each_alone
from elmo_fast.training.language_model import LanguageModel
from elmo_fast.training.muon import Muon
from elmo_fast.training.processes import Processes
from elmo_fast.training.settings import SOFTMAX_RATE, Settings
from elmo_fast.training.start import Start
from elmo_fast.training.text import Text

_WARM_UP_STEPS = 50
_DECAY_SHARE = 0.3
_WEIGHT_DECAY = 0.1
_EPSILON, _CONTINUED_EPSILON = 1e-8, 1e-5
_MAX_GRADIENT_NORM = 1.0


class Trainer:
    def __init__(
        self,
        config: Config,
        settings: Settings,
        text: Text,
        start: Start,
        processes: Processes,
        compute_type: str = "float32",
    ) -> None:
        self._settings, self._text, self._processes = settings, text, processes
        self._bfloat16 = compute_type == "bfloat16"
        torch.manual_seed(settings.seed)
        self.model = LanguageModel(config, settings.dropout, text.tokens, start)
        self._optimizers = _optimizers(self.model.to(processes.device), start.softmax is not None)
        self._batches = Batches(
            text,
            text.training,
            settings.batch_size,
            settings.unroll,
            settings.seed,
            processes.rank,
            processes.count,
        )
        self._state = self.model.zero_state(settings.batch_size)
        self.steps_done = 0

    def step(self, total_steps: int) -> float:
        """The batch's loss. Raises FloatingPointError before it would spoil the weights."""
        # Dropout depends on the step alone, so a checkpoint needs no generator's state.
        stream = self.steps_done * self._processes.count + self._processes.rank
        torch.manual_seed(self._settings.seed * 1_000_003 + stream + 1)
        first_steps = self._settings.softmax_steps or 0
        self.model.train().freeze_bilm(self._settings.freeze or self.steps_done < first_steps)
        for parameter in self.model.parameters():
            # Zeros, not None: a softmax cluster that this batch misses may be used in another's.
            parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
        with torch.autocast(self._processes.device.type, torch.bfloat16, enabled=self._bfloat16):
            losses, self._state = self.model(next(self._batches), self._state)
        losses.mean().backward()

        loss = losses.detach().mean()
        gradients = [p.grad for p in self.model.parameters() if p.grad is not None]
        self._processes.average([loss, *gradients])
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), _MAX_GRADIENT_NORM)
        if not torch.isfinite(loss + norm):
            raise FloatingPointError("the loss or its gradient is no longer finite")

        if self.steps_done < first_steps:
            rate = SOFTMAX_RATE * schedule(self.steps_done, first_steps)
        else:
            share = schedule(self.steps_done - first_steps, total_steps - first_steps)
            rate = self._settings.learning_rate * share
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()
        self.steps_done += 1
        return loss.item()

    @torch.no_grad()
    def held_out_perplexity(self) -> tuple[float, float]:
        """Forward and backward, in float32. Raises FloatingPointError unless both are finite."""
        text, settings = self._text, self._settings
        state, total = self._state, torch.zeros(2, dtype=torch.float64)
        self.model.eval()
        for batch, is_real in each_alone(text, text.held_out, settings.batch_size, settings.unroll):
            rows = len(batch.fresh)
            if batch.fresh.all():
                state = self.model.zero_state(rows)
            losses, state = self.model(batch, (state[0][:, :, :rows], state[1][:, :, :rows]))
            total += losses.cpu()[:, torch.from_numpy(is_real)].sum(dim=1)
        perplexity = (total / text.predictions(text.held_out)).float().exp()
        if not perplexity.isfinite().all():
            raise FloatingPointError("the held-out perplexity is no longer finite")
        return perplexity[0].item(), perplexity[1].item()

    def state_dict(self) -> dict[str, Any]:
        """Every process must call this at the same step."""
        self._check_weights()
        own = torch.from_numpy(self._batches.position), *self._state
        position, hidden, cell = (torch.stack(self._processes.gather(part.cpu())) for part in own)
        return {
            "steps_done": self.steps_done,
            "model": self.model.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "position": position,
            "hidden": hidden,
            "cell": cell,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        rank, device = self._processes.rank, self._processes.device
        self.steps_done = saved["steps_done"]
        self.model.load_state_dict(saved["model"])
        for optimizer, state in zip(self._optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        self._batches.position[:] = saved["position"][rank].numpy()
        self._state = saved["hidden"][rank].to(device), saved["cell"][rank].to(device)
        self._check_weights()

    def _check_weights(self) -> None:
        """A loss can be finite while weights that its batch did not use are not."""
        if not all(weight.isfinite().all() for weight in self.model.parameters()):
            raise FloatingPointError("a weight is no longer finite")


def schedule(step: int, total_steps: int) -> float:
    """The share of the learning rate: a short rise, a plateau, and a straight fall to zero."""
    return min((step + 1) / _WARM_UP_STEPS, 1, (total_steps - step) / (_DECAY_SHARE * total_steps))


def _optimizers(model: LanguageModel, continued: bool) -> list[torch.optim.Optimizer]:
    """Muon for the biLM's matrices, and AdamW for the rest."""
    # A continued model gets no weight decay and a larger epsilon. With the usual values, it would
    # forget the words that the new corpus lacks.
    decay, epsilon = (0.0, _CONTINUED_EPSILON) if continued else (_WEIGHT_DECAY, _EPSILON)
    matrices = [w for name, w in model.weights.items() if w.ndim == 2 and name != CHAR_TABLE]
    rest = [p for p in model.parameters() if not any(p is matrix for matrix in matrices)]
    groups = [
        {"params": [p for p in rest if p.ndim > 1], "weight_decay": decay},
        {"params": [p for p in rest if p.ndim == 1], "weight_decay": 0.0},
    ]
    return [
        Muon(matrices, weight_decay=decay, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(groups, betas=(0.9, 0.99), eps=epsilon, fused=True),
    ]
