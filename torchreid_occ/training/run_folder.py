"""The files of one run, and the lock that keeps a second process out of them."""

import io
import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from torchreid_occ.checkpoint import WEIGHTS_FILE
from torchreid_occ.errors import UserError
from torchreid_occ.files import PathLike, read_text, write_bytes
from torchreid_occ.hardware import rank


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.checkpoint = self.path / "last.pth.tar"
        self.weights = self.path / WEIGHTS_FILE
        self.splits = self.path / "splits"
        self.report = self.path / "report.html"
        self.metrics = self.path / "metrics.json"
        """Written last, so it marks a finished run."""

    def read_metrics(self) -> dict[str, Any]:
        return json.loads(read_text(self.metrics, 64))

    def has_results(self) -> bool:
        return any(path.exists() for path in (self.checkpoint, self.weights, self.metrics))

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        buffer = io.BytesIO()  # torch's own writer hides why a write failed
        torch.save(state, buffer)
        write_bytes(self.checkpoint, buffer.getbuffer())

    @contextmanager
    def held(self) -> Iterator[None]:
        if rank() > 0:
            yield
            return
        self.path.mkdir(parents=True, exist_ok=True)
        holder, lock = self.path / ".holder", FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            who = holder.read_text() if holder.exists() else "another process"
            raise UserError(f"{self.path} is in use by {who}. Wait for it, or set another data.save_dir.") from None
        try:
            holder.write_text(f"process {os.getpid()} on {socket.gethostname()}")
            for left_by_a_kill in self.path.glob(".*.partial*"):
                left_by_a_kill.unlink()
            yield
        finally:
            holder.unlink(missing_ok=True)
            lock.release()
