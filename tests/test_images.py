import numpy as np
import pytest
import torch
import torchreid
from PIL import Image

from torchreid_occ import UserError
from torchreid_occ.images import Normalise, read_ahead, read_batch, read_image

GREY = np.full((12, 8), 100, np.uint8)


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.png", Image.fromarray(GREY), (100, 100, 100)),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), (100, 100, 100)),
        ("deep.tif", Image.fromarray(GREY.astype(np.uint16) * 257), (100, 100, 100)),
        ("palette.png", Image.new("RGB", (8, 12), (200, 30, 60)).quantize(), (200, 30, 60)),
        ("print.jpg", Image.new("RGB", (8, 12), (200, 30, 60)).convert("CMYK"), (200, 30, 60)),
        ("opaque.png", Image.new("RGBA", (8, 12), (200, 30, 60, 255)), (200, 30, 60)),
        ("clear.png", Image.new("RGBA", (8, 12), (200, 30, 60, 0)), (128, 128, 128)),
        ("web.webp", Image.new("RGB", (8, 12), (200, 30, 60)), (200, 30, 60)),
    ],
)
def test_every_kind_of_file_gives_its_colour(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    np.testing.assert_allclose(np.asarray(read_image(tmp_path / name)), np.full((12, 8, 3), colour), atol=3)


@pytest.mark.parametrize("name", ["turned.png", "turned.tif", "turned.jpg"])
def test_exif_rotation_is_applied_once(tmp_path, name):
    upright = np.repeat(np.arange(0, 240, 10, dtype=np.uint8), 24).reshape(24, 8, 3)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / name, exif=exif)
    np.testing.assert_allclose(np.asarray(read_image(tmp_path / name)), upright, atol=4)


def test_broken_and_huge_files_are_errors_with_their_names(tmp_path):
    Image.effect_noise((64, 64), 50).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:900])
    (tmp_path / "text.jpg").write_text("hello")
    Image.new("1", (9000, 8000)).save(tmp_path / "huge.png")
    for name, cause in (
        ("cut.jpg", "truncated"),
        ("text.jpg", "identify"),
        ("huge.png", "limit"),
        ("no.jpg", "No such"),
    ):
        with pytest.raises(UserError, match=f"{name}.*{cause}"):
            read_image(tmp_path / name)


def test_preprocessing_equals_torchreids(root):
    paths = sorted(root.glob("*/bounding_box_train/*"))
    _, transform = torchreid.data.transforms.build_transforms(96, 48)
    expected = torch.stack([transform(Image.open(path)) for path in paths])
    pixels = torch.from_numpy(read_batch(paths, 96, 48))
    torch.testing.assert_close(Normalise()(pixels), expected)
    assert torch.equal(Normalise().undo(expected), pixels)


def test_reading_ahead_keeps_the_order_and_reports_a_broken_file_in_its_turn(tmp_path):
    batches = read_ahead(read_batch([source], 4, 2) for source in (GREY, GREY + 1, tmp_path / "gone.jpg"))
    assert [next(batches).mean() for _ in range(2)] == [100, 101]
    with pytest.raises(UserError, match=r"gone\.jpg"):
        next(batches)
