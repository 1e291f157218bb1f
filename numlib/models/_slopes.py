"""How the choice between two answers would change with every activation, from one backward pass."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch

from numlib._devices import training
from numlib.models._batches import Batch, check_finite, run_batches
from numlib.models._contrast import Contrast
from numlib.models._sites import by_token, places_of


def lead_slopes(contrast: Contrast, sites: Sequence[str], of_scale: bool = False) -> dict[str, np.ndarray]:
    """By site, the gradient of the rival's lead in the answers' first token: (layers, prompts, width).

    It is by the activations at each prompt's last token, or by a factor ``of_scale`` on them at all its tokens.
    """
    model = contrast.prompts.model
    places = {(site, layer): place for site in sites for layer, place in sorted(places_of(model, site).items())}
    firsts = torch.tensor([[own[0], rival[0]] for own, rival in contrast._answers])

    def run(batch: Batch) -> list[np.ndarray]:
        seen: dict[tuple[str, int], torch.Tensor] = {}

        def keep(key: tuple[str, int], tensor: torch.Tensor) -> torch.Tensor:
            seen[key] = tensor if tensor.requires_grad else tensor.clone().requires_grad_()
            return seen[key]

        with training(), ExitStack() as hooks:
            for key, place in places.items():
                hooks.enter_context(place.hooked(partial(keep, key)))
            logits = model._run(**batch.inputs, last_only=True).logits[:, -1].float()
            lead = logits.gather(1, firsts[batch.members].to(logits.device)).diff().sum()
            slopes = torch.autograd.grad(lead, [seen[key] for key in places])
        shaped = partial(by_token, model, shape=batch.inputs["input_ids"].shape)
        pairs = ((shaped(slope).float(), shaped(seen[key].detach())) for key, slope in zip(places, slopes, strict=True))
        return [((slope * own).sum(1) if of_scale else slope[:, -1]).cpu().numpy() for slope, own in pairs]

    members, parts = zip(*run_batches(model, contrast.prompts.tokens, run, packed=False), strict=True)
    order, found = np.argsort(np.concatenate(members)), {}
    for site in sites:
        layers = [np.concatenate([part[i] for part in parts])[order] for i, key in enumerate(places) if key[0] == site]
        found[site] = np.stack(layers)
        check_finite(model, found[site], "gradients")
    return found
