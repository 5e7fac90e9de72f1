"""One direction of one LSTM layer, as a module that calls its linear layers."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from elmo_fast.compat.modules.parameters import is_plain_linear
from elmo_fast.compat.runtime.eager import exporting
from elmo_fast.model.config import Config


class LstmCellWithProjection(nn.Module):
    """It is called only if a user changed it, or for an export. Faster code reads its weights."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        cell_size: int,
        go_forward: bool = True,
        recurrent_dropout_probability: float = 0.0,
        memory_cell_clip_value: float | None = None,
        state_projection_clip_value: float | None = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.cell_size = input_size, hidden_size, cell_size
        self.go_forward = go_forward
        self.recurrent_dropout_probability = recurrent_dropout_probability
        self.memory_cell_clip_value = memory_cell_clip_value
        self.state_projection_clip_value = state_projection_clip_value
        self.input_linearity = nn.Linear(input_size, 4 * cell_size, bias=False)
        self.state_linearity = nn.Linear(hidden_size, 4 * cell_size)
        self.state_projection = nn.Linear(cell_size, hidden_size, bias=False)
        if not self.input_linearity.weight.is_meta:
            self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """An orthogonal matrix for each gate, and a forget gate that starts open."""
        for layer in self.input_linearity, self.state_linearity:
            for gate in layer.weight.chunk(4):
                nn.init.orthogonal_(gate)
        self.state_linearity.bias.zero_().chunk(4)[1].fill_(1)

    def is_standard(self, config: Config, go_forward: bool) -> bool:
        """Whether it is still the standard module for `config`, with no hook or change."""
        return (
            is_plain_linear(self.input_linearity, bias=False)
            and is_plain_linear(self.state_linearity)
            and is_plain_linear(self.state_projection, bias=False)
            and self.go_forward == go_forward
            and not (self.training and self.recurrent_dropout_probability)
            and (self.memory_cell_clip_value or None) == config.cell_clip
            and (self.state_projection_clip_value or None) == config.projection_clip
        )

    def forward(
        self,
        inputs: Tensor,
        batch_lengths: Tensor | Sequence[int],
        initial_state: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """(rows, steps, input_size), longest row first, to (rows, steps, hidden_size) and a state.

        A state is (1, rows, hidden_size) and (1, rows, cell_size).
        """
        rows = inputs.shape[0]
        if initial_state is None:
            h, c = inputs.new_zeros(rows, self.hidden_size), inputs.new_zeros(rows, self.cell_size)
        else:
            h, c = initial_state[0][0], initial_state[1][0]
        run = self._scan if exporting() else self._loop
        outputs, h, c = run(inputs, torch.as_tensor(batch_lengths), h, c, self._dropout_scale(h))
        return outputs, (h[None], c[None])

    def _dropout_scale(self, h: Tensor) -> Tensor | None:
        """A row has one mask for all its steps. It is drawn on the CPU, as AllenNLP's is."""
        probability = self.recurrent_dropout_probability
        if not (self.training and probability):
            return None
        if not 0 < probability < 1:
            raise ValueError(
                f"recurrent_dropout_probability is {probability}; expected 0 or more, and below 1"
            )
        return (torch.rand(h.shape) > probability).to(h) / (1 - probability)

    def _loop(
        self, inputs: Tensor, lengths: Tensor, h: Tensor, c: Tensor, scale: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The layers see one step's live rows at a time, so a hook on them sees no padding."""
        if (lengths.diff() > 0).any():
            raise ValueError("batch_lengths must be sorted, longest first")
        steps = list(enumerate(inputs.unbind(1)))
        order, outputs = 1 if self.go_forward else -1, []
        for step, x in steps[::order]:
            live = int((lengths > step).sum())
            new_h, new_c = self._step(self.input_linearity(x[:live]), h[:live], c[:live])
            new_h = new_h if scale is None else new_h * scale[:live]
            h, c = torch.cat([new_h, h[live:]]), torch.cat([new_c, c[live:]])
            outputs.append(F.pad(new_h, (0, 0, 0, len(x) - live)))
        return torch.stack(outputs[::order], dim=1), h, c

    def _scan(
        self, inputs: Tensor, lengths: Tensor, h: Tensor, c: Tensor, scale: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A loop that a graph can hold. Rows come in any order, and padding leaves their state."""
        try:
            from torch._higher_order_ops import scan  # a prototype, with no public name yet
        except ImportError:
            scan = _scan_by_while_loop  # type: ignore[assignment]

        def step(state: list[Tensor], given: list[Tensor]) -> tuple[list[Tensor], Tensor]:
            (h, c), (from_input, live) = state, given
            new_h, new_c = self._step(from_input, h, c)
            new_h = new_h if scale is None else new_h * scale
            return [new_h.where(live, h), new_c.where(live, c)], new_h.where(live, 0)

        live = torch.arange(inputs.shape[1], device=inputs.device)[:, None, None] < lengths[:, None]
        given = [self.input_linearity(inputs.transpose(0, 1)), live]
        start = [h.contiguous(), c.contiguous()]
        (h, c), outputs = scan(step, start, given, reverse=not self.go_forward)
        return outputs.transpose(0, 1), h, c

    def _step(self, from_input: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        i, f, j, o = (from_input + self.state_linearity(h)).chunk(4, dim=1)
        c = i.sigmoid() * j.tanh() + f.sigmoid() * c
        if limit := self.memory_cell_clip_value:
            c = c.clamp(-limit, limit)
        h = self.state_projection(o.sigmoid() * c.tanh())
        if limit := self.state_projection_clip_value:
            h = h.clamp(-limit, limit)
        return h, c


def _scan_by_while_loop(
    step: Callable[..., tuple[list[Tensor], Tensor]],
    start: list[Tensor],
    given: list[Tensor],
    reverse: bool,
) -> tuple[list[Tensor], Tensor]:
    """What torch's `scan` does, from public calls. It is slower: each step copies the outputs."""
    steps, (h, c) = given[0].shape[0], start

    def body(done: Tensor, h: Tensor, c: Tensor, outputs: Tensor) -> tuple[Tensor, ...]:
        now = (steps - 1 - done if reverse else done)[None]
        state, output = step([h, c], [part.index_select(0, now)[0] for part in given])
        return done + 1, *state, outputs.index_copy(0, now, output[None])

    first = h.new_zeros((), dtype=torch.long), h, c, h.new_zeros(steps, *h.shape)
    _, h, c, outputs = torch.while_loop(lambda done, *_: done < steps, body, first)
    return [h, c], outputs
