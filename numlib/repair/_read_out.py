"""A linear read-out of the next number, and the rule by which it may overrule the model."""

from dataclasses import dataclass, fields

import torch

#: In logits: the most that the read-out can overturn. So an answer with over 98% of the probability always stands.
REACH = 4.0


@dataclass(frozen=True, eq=False)
class ReadOut:
    """The scores of the number ``tokens`` are ``z @ down @ up + bias``, for a standardised state z.

    A state is familiar if it lies within ``radius`` of the span of the ``basis``.
    """

    tokens: torch.Tensor
    centre: torch.Tensor
    scale: torch.Tensor
    down: torch.Tensor
    up: torch.Tensor
    bias: torch.Tensor
    basis: torch.Tensor
    radius: torch.Tensor

    def tensors(self) -> dict[str, torch.Tensor]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def to(self, device: torch.device) -> "ReadOut":
        return ReadOut(**{name: each.to(device) for name, each in self.tensors().items()})

    def read(self, states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The tokens' scores, and whether each state is familiar."""
        z = (states.float() - self.centre) * self.scale
        return z @ self.down @ self.up + self.bias, distance(z, self.basis) <= self.radius

    def revised(self, states: torch.Tensor, logits: torch.Tensor, top: torch.Tensor) -> torch.Tensor:
        """New float32 ``logits`` of the number tokens. ``top`` is the highest logit of the whole vocabulary."""
        scores, familiar = self.read(states)
        return torch.where((familiar & (logits.amax(1) >= top))[:, None], mixed(logits, scores), logits)

    def adjust(self, states: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """The same for the logits of the whole vocabulary."""
        tokens = self.tokens.to(logits.device)
        own, top = logits[:, tokens].float().to(self.bias.device), logits.amax(1).float().to(self.bias.device)
        with torch.autocast(own.device.type, enabled=False):
            new = self.revised(states.to(own.device), own, top)
        return logits if torch.equal(new, own) else logits.index_copy(1, tokens, new.to(logits))


def distance(z: torch.Tensor, basis: torch.Tensor) -> torch.Tensor:
    """The root mean square of what an orthonormal basis leaves of each row."""
    return ((z.square().sum(1) - (z @ basis).square().sum(1)).clamp(min=0) / z.shape[1]).sqrt()


def mixed(logits: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """Add the scores to the logits, and keep their total probability, so that other tokens' stay as they were.

    Where the read-out's choice is none that the model considers, it has misread the state, and nothing is added.
    """
    best = scores.max(1, keepdim=True)
    new = logits + (scores - best.values).clamp(min=-REACH)
    new = new + logits.logsumexp(1, keepdim=True) - new.logsumexp(1, keepdim=True)
    return torch.where(logits.gather(1, best.indices) > logits.amax(1, keepdim=True) - REACH, new, logits)
