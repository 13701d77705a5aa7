"""Whatever stops a run, nothing is lost."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from torchreid_occ.training.engine import FastEngine
from torchreid_occ.training.run_folder import RunFolder

MAIN = Path(__file__).parents[2] / "tools" / "main.py"
TINY = ["--config-file", "airhf_occduke", "model.name", "vit_tiny"]


def assert_same_weights(first, second):
    torch.testing.assert_close(*(load_file(run / "model.safetensors") for run in (first, second)), atol=0, rtol=0)


def test_a_finished_run_a_changed_config_and_a_second_process_overwrite_nothing(run, cli, small, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in run.iterdir()}
    words = ["train", *TINY, *small, "model.name", "airhf_vit_tiny"]
    cli(*words, "data.save_dir", run)
    assert "already finished" in cli.err
    assert "train.lr was 0.008, now 0.1" in cli.error(*words, "data.save_dir", run, "train.lr", 0.1)
    assert {path: path.stat().st_mtime_ns for path in run.iterdir()} == before
    with RunFolder(tmp_path).held():
        assert f"in use by process {os.getpid()}" in cli.error(*words, "data.save_dir", tmp_path)


@pytest.mark.parametrize("engine", ["fast", "stock"])
def test_a_nan_loss_stops_the_run_and_saves_no_broken_weights(cli, small, tmp_path, engine):
    keys = ["engine", engine, "train.lr", 1e30, "data.save_dir", tmp_path]
    assert "turned NaN" in cli.error("train", *TINY, *small, *keys)
    assert not (tmp_path / "model.safetensors").exists() and not (tmp_path / "last.pth.tar").exists()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_run_stopped_and_then_killed_ends_with_an_unbroken_runs_weights(cli, small, tmp_path, workers):
    words = [*TINY, *small, *f"train.max_epoch 10 data.workers {workers} data.targets [] data.save_dir".split()]
    checkpoint = tmp_path / "broken" / "last.pth.tar"
    for number in (*[signal.SIGINT] * workers, signal.SIGTERM, signal.SIGKILL):
        before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        process = subprocess.Popen([sys.executable, MAIN, *words, checkpoint.parent], start_new_session=True)
        while process.poll() is None and (checkpoint.exists() and checkpoint.stat().st_mtime_ns) == before:
            time.sleep(0.01)
        while number == signal.SIGKILL and process.poll() is None and not list(checkpoint.parent.glob(".*partial*")):
            time.sleep(0.001)  # so that the kill lands in the middle of a save
        os.killpg(process.pid, number)
        assert process.wait() == (-signal.SIGKILL if number == signal.SIGKILL else 130)
    cli("train", *words, checkpoint.parent)
    assert "Resuming" in cli.err
    cli("train", *words, tmp_path / "whole")
    assert_same_weights(checkpoint.parent, tmp_path / "whole")


def full_disk(monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", refuse)


def full_device(monkeypatch):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


def diverging(monkeypatch):
    monkeypatch.setattr(
        "torchreid_occ.training.engine.weighted_loss", lambda _, outputs, __: outputs[0].sum() * torch.nan
    )


@pytest.mark.parametrize(
    ("mishap", "code", "message", "saved"),
    [
        (full_disk, 1, "No space left on device", (1, 0)),
        (full_device, 1, "Lower train.batch_size", (1, 0)),
        (diverging, 1, "turned NaN in epoch 2", (1, 0)),
        (lambda _: signal.raise_signal(signal.SIGINT), 130, "Give the same command to go on", (1, 1)),
    ],
    ids=["full disk", "out of memory", "NaN", "Ctrl-C"],
)
def test_a_mishap_in_the_second_epoch_leaves_a_good_checkpoint(cli, small, run, tmp_path, mishap, code, message, saved):
    words = ["train", *TINY, *small, "model.name", "airhf_vit_tiny", "data.targets", "[]", "data.save_dir", tmp_path]
    step = FastEngine.forward_backward
    with pytest.MonkeyPatch.context() as patch:

        def unlucky_step(engine, batch):
            if engine.epoch == 1:
                mishap(patch)
            return step(engine, batch)

        patch.setattr(FastEngine, "forward_backward", unlucky_step)
        assert cli.exit_code(*words) == code
    assert message in cli.err
    checkpoint = torch.load(tmp_path / "last.pth.tar")
    assert (checkpoint["epoch"], checkpoint["step"]) == saved
    cli(*words)
    assert_same_weights(tmp_path, run)
