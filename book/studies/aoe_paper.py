"""For "Does a designed code help?": the network and the training that Bae and Lee's paper describes.

`paper_runs` trains it on one dataset, with AOE and with the paper's learned table. `numlib measure aoe_paper` does so
on all thirteen.

The network has six layers of width 128, eight heads, dropout 0.1 and a [CLS] token. Adam trains it with a cosine
schedule, on batches of 2,048 rows that are drawn with the weight 1/√(size of the class). The epoch with the best
validation accuracy is scored. `published("aoe_paper")` holds each dataset's learning rate and number of epochs.

Where the paper is silent, we chose as follows.

- The primes are those up to 17, with 16 digits. With the real row they fill the width exactly. The code is not scaled.
- In the 2-D positional code, each cell of the flattened grid adds its own entry of the sinusoids of its row and of its
  column. That is the same vector for every number.
- The blocks are those of torch's `TransformerEncoder`: post-norm, with ReLU, an MLP of width 512, and in float32.
- A tenth of the training rows are for validation, and a quiver's entries are signed.

The paper reports that AOE trains four to five times as slowly as the table. A flattened grid costs no more than a
table, so the authors' code may differ from their description here.
"""

import copy
import hashlib
import json
import math
import time
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional as F

from numlib import NumlibError
from numlib.acd import TASKS, Task, load_task
from numlib.aoe import AdelicEncoder
from numlib.runs import StudyRun, progress
from numlib.stats import wilson
from numlib.storage import Cache, published

from .aoe_benchmark import VARIANTS
from .shared import Tables
from .training import torch_device

TRAINS_ITS_OWN_NETWORKS = "aoe_paper"
CODES = ("AOE", "learned")

# Published, as are each dataset's rate and epochs in `published("aoe_paper")`.
LAYERS = 6
WIDTH = 128
HEADS = 8
DROPOUT = 0.1
BATCH_ROWS = 2048

# The paper leaves these open. With the real row, AOE's grid has 8 × 16 cells, which fill the width exactly.
PRIMES = (2, 3, 5, 7, 11, 13, 17)
DIGITS = 16
MLP_WIDTH = 4 * WIDTH
VALIDATION_SHARE = 0.1

# At quick size, a run only shows that the code works.
QUICK_EPOCHS = 3
QUICK_BATCH_ROWS = 32
QUICK_NUMBERS = 3000  # in the training rows, and as many in the test rows

PASS_TOKENS = 2**16  # a larger batch goes through the network in parts, whose gradients add up to the same
SCORED_TRAINING_ROWS = 2000
SAVE_EVERY = 20.0  # seconds, at the end of an epoch


@dataclass(frozen=True)
class Settings:
    learning_rate: float
    epochs: int
    batch_rows: int = BATCH_ROWS


def published_settings(task: Task) -> Settings:
    table = published("aoe_paper")
    rows = table[(table.task == task.name) & (table.n == task.n)]
    if rows.empty or task.variant == "own":
        raise NumlibError("The paper has settings for its thirteen datasets only. Take one of them, or our own recipe.")
    return Settings(float(rows.learning_rate.iloc[0]), int(rows.epochs.iloc[0]))


# The network


def sinusoids(count: int) -> torch.Tensor:
    """The standard positional code, of shape (count, WIDTH)."""
    angles = torch.arange(count)[:, None] * 10_000 ** (-torch.arange(0, WIDTH, 2) / WIDTH)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


def grid_code() -> torch.Tensor:
    """For each cell of AOE's flattened grid, its own entry in the positional codes of its row and of its column."""
    cells = torch.arange(WIDTH)
    rows = sinusoids(1 + len(PRIMES))
    columns = sinusoids(DIGITS)
    return rows[cells // DIGITS, cells] + columns[cells % DIGITS, cells]


class PaperNetwork(nn.Module):
    """Logits from rows of the integers in `values`, read off a [CLS] token that stands before them."""

    positions: torch.Tensor

    def __init__(self, code: str, values: range, length: int, classes: int) -> None:
        super().__init__()
        # The table draws its weights last, so that with one seed all else starts the same for both codes.
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, MLP_WIDTH, DROPOUT, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, LAYERS, enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, classes)
        self.cls = nn.Parameter(torch.randn(WIDTH))
        self.lowest = values.start

        positions = sinusoids(1 + length)
        if code == "AOE":
            vectors = AdelicEncoder(PRIMES, DIGITS).fit_transform(list(values))
            self.table = nn.Embedding.from_pretrained(torch.from_numpy(vectors), freeze=True)
            positions[1:] += grid_code()
        else:
            self.table = nn.Embedding(len(values), WIDTH)
        self.register_buffer("positions", positions, persistent=False)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        numbers = self.table(rows.long() - self.lowest)
        tokens = torch.cat([self.cls.expand(len(rows), 1, WIDTH), numbers], dim=1)
        return self.head(self.encoder(tokens + self.positions)[:, 0])


def new_network(task: Task, code: str) -> PaperNetwork:
    lowest = int(min(task.x_train.min(), task.x_test.min()))
    highest = int(max(task.x_train.max(), task.x_test.max()))
    return PaperNetwork(code, range(lowest, highest + 1), task.x_train.shape[1], task.classes)


# Training


class Rows:
    """Rows and their labels, which stay on the device for the whole run."""

    def __init__(self, x: np.ndarray, y: np.ndarray, device: torch.device) -> None:
        self.labels = y
        self.x = torch.tensor(x, device=device)
        self.y = torch.tensor(y, device=device)
        self.per_pass = PASS_TOKENS // (1 + x.shape[1])


@dataclass
class Progress:
    """What a run has done so far, apart from the state of its network and its optimiser."""

    history: list[dict[str, float]] = field(default_factory=list)
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)
    best_epoch: int = 0
    best_accuracy: float = -1.0
    seconds: float = 0.0


def validation_split(task: Task, device: torch.device) -> tuple[Rows, Rows]:
    """The rows that are trained on, and those held back. Every run shares this split."""
    order = np.random.default_rng(0).permutation(len(task.y_train))
    held_back, trained = np.split(order, [math.ceil(VALIDATION_SHARE * len(order))])
    training = Rows(task.x_train[trained], task.y_train[trained], device)
    validation = Rows(task.x_train[held_back], task.y_train[held_back], device)
    return training, validation


def weighted_draw(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An epoch's rows: as many as there are, drawn with replacement, each with the weight 1/√(size of its class)."""
    weights = 1 / np.sqrt(np.bincount(labels)[labels])
    return rng.choice(len(labels), len(labels), p=weights / weights.sum())


def cosine_rate(settings: Settings, finished_epochs: int) -> float:
    """The rate of torch's CosineAnnealingLR, stepped once an epoch."""
    return settings.learning_rate * (1 + math.cos(math.pi * finished_epochs / settings.epochs)) / 2


def train_epoch(
    network: PaperNetwork, optimiser: torch.optim.Optimizer, rows: Rows, batch_rows: int, rng: np.random.Generator
) -> float:
    """Returns the mean loss. Only for that, at the end, does it wait for the device."""
    drawn = torch.tensor(weighted_draw(rows.labels, rng), device=rows.x.device)
    torch.manual_seed(int(rng.integers(2**63)))  # for dropout, which a resumed run thus repeats
    network.train()
    total_loss = torch.zeros((), device=rows.x.device)
    for batch in progress(drawn.split(batch_rows), "epoch", unit=" steps"):
        for part in batch.split(rows.per_pass):
            loss = F.cross_entropy(network(rows.x[part]), rows.y[part], reduction="sum")
            (loss / len(batch)).backward()
            total_loss += loss.detach()
        optimiser.step()
        optimiser.zero_grad()
    return total_loss.item() / len(drawn)


@torch.no_grad()
def loss_and_right(network: PaperNetwork, rows: Rows, count: int | None = None) -> tuple[float, np.ndarray]:
    """The mean loss on the first `count` rows, and which of them the network gets right."""
    network.eval()
    logits = torch.cat([network(part) for part in rows.x[:count].split(rows.per_pass)])
    labels = rows.y[:count]
    is_right = logits.argmax(dim=1) == labels
    return F.cross_entropy(logits, labels).item(), is_right.cpu().numpy()


def fit(
    network: PaperNetwork, training: Rows, validation: Rows, settings: Settings, seed: int, cache: Cache
) -> Progress:
    """Train, going on from the `cache`'s checkpoint if it has one. The network ends with its best epoch's weights."""
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.Adam(weights, fused=training.x.is_cuda)
    done = Progress()
    if saved := cache.read("state.pt", partial(torch.load, map_location="cpu", weights_only=True)):
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        done = Progress(**saved["progress"])

    steps_per_epoch = math.ceil(len(training.labels) / settings.batch_rows)
    last_saved = time.monotonic()
    remaining = range(len(done.history) + 1, settings.epochs + 1)
    for epoch in progress(remaining, "training", initial=len(done.history), total=settings.epochs, unit=" epochs"):
        started = time.monotonic()
        optimiser.param_groups[0]["lr"] = cosine_rate(settings, epoch - 1)
        loss = train_epoch(network, optimiser, training, settings.batch_rows, np.random.default_rng([seed, epoch]))
        validation_loss, is_right = loss_and_right(network, validation)
        accuracy = float(is_right.mean())
        done.history.append(
            {
                "epoch": epoch,
                "step": epoch * steps_per_epoch,
                "loss": loss,
                "validation_loss": validation_loss,
                "validation_accuracy": accuracy,
            }
        )
        if accuracy > done.best_accuracy:
            done.best_weights = copy.deepcopy(network.state_dict())
            done.best_epoch = epoch
            done.best_accuracy = accuracy
        done.seconds += time.monotonic() - started

        if time.monotonic() - last_saved >= SAVE_EVERY:
            state = {"network": network.state_dict(), "optimiser": optimiser.state_dict(), "progress": vars(done)}
            cache.write("state.pt", partial(torch.save, state))
            last_saved = time.monotonic()
    network.load_state_dict(done.best_weights)
    return done


def scores_on(network: PaperNetwork, test: Rows) -> dict[str, float]:
    loss, is_right = loss_and_right(network, test)
    low, high = wilson(is_right.sum(), len(is_right))
    by_class = [is_right[test.labels == label].mean() for label in np.unique(test.labels)]
    return {
        "test_rows": len(is_right),
        "accuracy": is_right.mean(),
        "low": low,
        "high": high,
        "balanced": np.mean(by_class),
        "test_loss": loss,
    }


def read_result(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text())


def write_result(result: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(result))


def train_and_score(task: Task, code: str, settings: Settings, seed: int, device: torch.device) -> dict[str, Any]:
    """One network's "score" and "history". A finished run is kept, and a killed one goes on from its checkpoint."""
    arrays = (task.x_train, task.y_train, task.x_test, task.y_test)
    checksums = [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays]
    inputs = [checksums, task.classes, code, repr(settings), seed, device.type]
    checkpoints = Cache("training", lambda: inputs)

    def compute() -> dict[str, Any]:
        training, validation = validation_split(task, device)
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            torch.manual_seed(seed)
            network = new_network(task, code).to(device)
            done = fit(network, training, validation, settings, seed, checkpoints)
        _, is_right = loss_and_right(network, training, SCORED_TRAINING_ROWS)
        score = {
            "method": code,
            "seed": seed,
            **scores_on(network, Rows(task.x_test, task.y_test, device)),
            "parameters": sum(weight.numel() for weight in network.parameters() if weight.requires_grad),
            "tokens": settings.epochs * training.x.numel(),
            "seconds": done.seconds,
            "training_accuracy": is_right.mean(),
            "best_epoch": done.best_epoch,
        }
        return {"score": score, "history": done.history}

    result = Cache("runs", lambda: inputs).kept("result.json", compute, read_result, write_result)
    checkpoints.clear()
    return result


# Runs


def first_rows(task: Task, count: int) -> Task:
    return replace(
        task,
        x_train=task.x_train[:count],
        y_train=task.y_train[:count],
        x_test=task.x_test[:count],
        y_test=task.y_test[:count],
    )


def usable_device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=torch_device(name)).device
    except (AssertionError, RuntimeError) as error:
        raise NumlibError(f"There is no device {name!r} here. Take 'auto' or 'cpu'.") from error


def paper_runs(
    task: Task, size: str = "full", seed: int = 0, device: str = "auto"
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """Train the paper's network on one of its datasets, with AOE and with the learned table.

    Returns the scores, a row for each `method`, and each method's history, a row for each `epoch`. They have the
    columns of `Classifier.score` and `Classifier.history`. The scores also have the `test_loss`, and the `best_epoch`,
    whose weights were scored. Size "quick" takes seconds, and its scores mean nothing.
    """
    if size not in ("quick", "full"):
        raise NumlibError(f"size must be 'quick' or 'full', not {size!r}.")
    settings = published_settings(task)
    if size == "quick":
        settings = replace(settings, epochs=QUICK_EPOCHS, batch_rows=QUICK_BATCH_ROWS)
        task = first_rows(task, QUICK_NUMBERS // task.x_train.shape[1])
    results = {code: train_and_score(task, code, settings, int(seed), usable_device(device)) for code in CODES}
    scores = pd.DataFrame([result["score"] for result in results.values()])
    return scores, {code: pd.DataFrame(result["history"]) for code, result in results.items()}


def measure_aoe_paper(run: StudyRun) -> Tables:
    """Yield the scores and the learning curves of all thirteen datasets, each table with its name."""
    scores = []
    curves = []
    for name, n in progress(TASKS, "datasets"):
        task = load_task(name, n, VARIANTS.get(name))
        table, histories = paper_runs(task, run.size, run.seed, run.device)
        scores.append(table.assign(task=name, n=n))
        curves += [history.assign(task=name, n=n, method=code) for code, history in histories.items()]
    yield "scores", pd.concat(scores, ignore_index=True)
    yield "curves", pd.concat(curves, ignore_index=True)
