"""The loop over epochs, for our engine or torchreid's: train, validate, save, and resume where a run stopped."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter

from torchreid_occ import tensor_file
from torchreid_occ.checkpoint import ModelCard, Weights
from torchreid_occ.console import say
from torchreid_occ.errors import UserError, first_line
from torchreid_occ.files import PathLike
from torchreid_occ.hardware import rank, world_size
from torchreid_occ.torch_file import read_checkpoint
from torchreid_occ.training.engine import diverged
from torchreid_occ.training.feed import Feed, Stopped
from torchreid_occ.training.run_folder import RunFolder

VALIDATION = "validation"
GPU_SAVE_SECONDS = 60
"""A GPU can finish an epoch in less time than its checkpoint takes to write."""
Scores = dict[str, dict[str, Any]]
Scorer = Callable[[Callable[[], Weights], int], Scores]


class ScalarLog:
    """TensorBoard's writer, on the first process only, that also keeps each tag's latest value."""

    def __init__(self, folder: RunFolder) -> None:
        self.writer = SummaryWriter(str(folder.path)) if rank() == 0 else None
        self.latest: dict[str, float] = {}

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        self.latest[tag] = value
        if self.writer:
            self.writer.add_scalar(tag, value, step)

    def close(self) -> None:
        if self.writer:
            self.writer.close()


class Trainer:
    def __init__(self, engine: Any, folder: RunFolder, card: ModelCard, trained_on: frozenset[int]) -> None:
        self.engine, self.folder, self.card, self.trained_on = engine, folder, card, trained_on
        self.feed: Feed = engine.datamanager
        self.history: list[dict[str, Any]] = []
        self.seconds = 0.0
        self.best: dict[str, Any] | None = None
        """The epoch, mAP and tensors that did best on held-out identities."""

    def weights(self) -> Weights:
        return Weights.of(self.engine.model, self.card, self.trained_on)

    def chosen_weights(self) -> Weights:
        return replace(self.weights(), state=self.best["state"]) if self.best else self.weights()

    def fit(
        self,
        epochs: int,
        score: Scorer,
        print_freq: int,
        fixbase_epoch: int,
        open_layers: Sequence[str],
    ) -> None:
        """`score` gives, after each epoch, the metrics of whatever is due; those under `VALIDATION` choose."""
        engine, feed = self.engine, self.feed
        engine.max_epoch, engine.writer = epochs, ScalarLog(self.folder)
        saved_at, pause = -math.inf, GPU_SAVE_SECONDS if engine.use_gpu else 0
        try:
            with self._stop_between_steps():
                while feed.epoch < epochs:
                    engine.epoch, started = feed.epoch, time.perf_counter()
                    try:
                        engine.train(print_freq=print_freq, fixbase_epoch=fixbase_epoch, open_layers=list(open_layers))
                    finally:
                        self.seconds += time.perf_counter() - started
                    self._end_epoch(score)
                    if feed.epoch == epochs or time.perf_counter() - saved_at >= pause:
                        self._save()
                        saved_at = time.perf_counter()
        except Stopped:
            self._save()
        finally:
            engine.writer.close()
        if feed.stopping:
            say(f"Saved {self.folder.checkpoint}. Give the same command to go on.")
            raise KeyboardInterrupt

    def resume(self, path: PathLike) -> None:
        """From our checkpoint or torchreid's."""
        state, engine = read_checkpoint(path), self.engine
        if "torchreid_occ" in state:
            tensor_file.read_stamp(state["torchreid_occ"], "checkpoint", path)
        try:
            engine.model.load_state_dict({k.removeprefix("module."): v for k, v in state["state_dict"].items()})
            engine.optimizer.load_state_dict(state["optimizer"])
            engine.scheduler.load_state_dict(state["scheduler"])
            self.feed.epoch = state["epoch"]
        except (KeyError, RuntimeError, ValueError) as error:
            raise UserError(
                f"{path} is not a checkpoint of this model and optimiser ({first_line(error)}). "
                "To start from its weights alone, give it as model.load_weights."
            ) from None
        if state.get("scaler") and hasattr(engine, "scaler"):
            engine.scaler.load_state_dict(state["scaler"])
        self.feed.first_step, self.seconds = state.get("step", 0), state.get("seconds", 0.0)
        self.history, self.best = state.get("history", []), state.get("best")
        self.trained_on |= frozenset(state.get("trained_on", ()))
        say(f"Resuming from {path}, after {self.feed.epoch} epochs and {self.feed.first_step} steps.")

    def _end_epoch(self, score: Scorer) -> None:
        self._refuse_nan()
        if world_size() > 1:  # each process has its own BatchNorm statistics for the last batch
            for buffer in self.engine.model.buffers():
                torch.distributed.broadcast(buffer, 0)
        self.feed.epoch += 1
        epoch, log, weights = self.feed.epoch, self.engine.writer, cache(self.weights)
        losses = {tag.removeprefix("Train/"): value for tag, value in log.latest.items() if tag.startswith("Train/")}
        scores = score(weights, epoch)
        self.history.append({"epoch": epoch, "seconds": self.seconds, **losses, "scores": scores})
        for name, metrics in scores.items():
            log.add_scalar(f"Test/{name}/mAP", metrics["mAP"] / 100, epoch)
            say(f"Epoch {epoch}: mAP {metrics['mAP']:.1f} on {name}")
        if VALIDATION in scores and (self.best is None or scores[VALIDATION]["mAP"] >= self.best["mAP"]):
            self.best = {"epoch": epoch, "mAP": scores[VALIDATION]["mAP"], "state": weights().state}

    def _refuse_nan(self) -> None:
        if not all(tensor.isfinite().all() for tensor in self.engine.model.state_dict().values()):
            raise diverged(self.engine.epoch)

    def _save(self) -> None:
        self._refuse_nan()
        if rank() > 0:
            return
        engine = self.engine
        self.folder.save_checkpoint(
            {
                "state_dict": engine.model.state_dict(),
                "epoch": self.feed.epoch,
                "optimizer": engine.optimizer.state_dict(),
                "scheduler": engine.scheduler.state_dict(),
                "torchreid_occ": tensor_file.stamp("checkpoint", {"card": asdict(self.card)}),
                "scaler": engine.scaler.state_dict() if hasattr(engine, "scaler") else {},
                "step": self.feed.first_step,
                "seconds": self.seconds,
                "history": self.history,
                "best": self.best,
                "trained_on": sorted(self.trained_on),
            }
        )

    @contextmanager
    def _stop_between_steps(self) -> Iterator[None]:
        """Several processes would have to agree on every step whether to stop, so they stop at once."""
        usable = world_size() == 1 and threading.current_thread() is threading.main_thread()

        def ask_to_stop(number: int, frame: Any) -> None:
            if self.feed.stopping and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.feed.stopping = True

        previous = {number: signal.signal(number, ask_to_stop) for number in (signal.SIGINT, signal.SIGTERM) if usable}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
