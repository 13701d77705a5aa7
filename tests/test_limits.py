"""Input at and past each stated limit, under a cap on memory and processor time."""

import resource
import signal
import struct
import zlib
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from torchreid_occ import UserError, rerank
from torchreid_occ.config_file import load_config
from torchreid_occ.data.catalog import Catalog
from torchreid_occ.data.splits import Labels
from torchreid_occ.evaluation.ranking import score_features
from torchreid_occ.images import read_batch

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces the memory cap")


@contextmanager
def capped(gigabytes, seconds):
    def too_long(number, frame):
        pytest.fail(f"took over {seconds} s of processor time")

    limits, handler = resource.getrlimit(resource.RLIMIT_DATA), signal.signal(signal.SIGPROF, too_long)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + int(gigabytes * 1e9), limits[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def test_the_caps_bite():
    with pytest.raises(MemoryError), capped(0.2, 5):
        np.empty(4 * 10**9, np.uint8)
    with pytest.raises(pytest.fail.Exception, match="took over"), capped(0.2, 0.05):
        while True:
            pass


@pytest.mark.parametrize("side", [8001, 12000, 60000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, side):
    Image.new("RGB", (1, 1)).save(tmp_path / "huge.png")
    content = (tmp_path / "huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    (tmp_path / "huge.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(UserError, match=r"huge\.png.*limit of"), capped(0.1, 2):
        read_batch([tmp_path / "huge.png"], 256, 128)


def test_an_image_at_the_limit_is_read(tmp_path):
    Image.new("RGB", (8000, 8000), "white").save(tmp_path / "large.jpg")
    with capped(1, 20):
        assert read_batch([tmp_path / "large.jpg"], 256, 128).min() == 255


@pytest.mark.parametrize(
    ("name", "read", "limit"), [("a.yaml", load_config, "1 MB"), ("a.csv", Catalog().open, "256 MB")]
)
def test_a_text_file_past_the_limit_is_not_read(tmp_path, name, read, limit):
    with open(tmp_path / name, "wb") as file:
        file.truncate(2**33)
    with pytest.raises(UserError, match=f"limit of {limit}"), capped(0.1, 2):
        read(str(tmp_path / name))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "limit of 10,000"),
        ("a: [" + "1," * 500_000 + "]", "limit of 10,000"),
        ("a: " + "[" * 1_000_000, "nested too deeply|limit of 10,000"),
    ],
    ids=["aliases", "long", "deep"],
)
def test_a_config_within_the_size_limit_cannot_run_away(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=message), capped(0.2, 5):
        load_config(tmp_path / "a.yaml")


def test_ranking_and_reranking_hold_no_square_or_full_matrix():
    """torchreid would need 13 GB for the first, and 2 GB for the second."""
    gallery = torch.nn.functional.normalize(torch.randn(200_000, 16))
    ids = np.arange(len(gallery))
    with capped(1.5, 120):
        scores = score_features(gallery[:3000], gallery, Labels(ids[:3000], ids, 0 * ids[:3000], 0 * ids + 1), "cosine")
        assert scores.cmc(1)[0] == 1
    with capped(1, 120):
        assert (rerank(gallery[:500], gallery[:9500]).argmin(1) == ids[:500]).all()
