import numpy as np
import pytest
import torch
import torchreid
from PIL import Image

from torchreid_occ import Embedder, UserError


@pytest.fixture(scope="module")
def embed(lively):
    return Embedder(lively("airhf_vit_tiny"), device="cpu", precision="fp32", batch_size=4)


@pytest.fixture
def paths(root):
    return sorted(root.glob("Occluded_Duke/query/*"))


@pytest.mark.parametrize("name", ["airhf_vit_tiny", "dafe_vit_tiny", "resnet18"])
def test_vectors_are_the_models_own_and_the_model_is_left_alone(lively, paths, name):
    model = lively(name) if "vit" in name else torchreid.models.build_model(name, 3, pretrained=False).eval()
    _, transform = torchreid.data.transforms.build_transforms(64, 32)
    with torch.no_grad():
        expected = torch.nn.functional.normalize(model(torch.stack([transform(Image.open(p)) for p in paths]))).numpy()
    model.train()
    exact, fast = (Embedder(model, size=(64, 32), precision=precision)(paths) for precision in ("fp32", "auto"))
    assert exact.dtype == fast.dtype == np.float32
    np.testing.assert_allclose(exact, expected, atol=1e-4)
    assert np.median((fast * expected).sum(1)) > 0.99
    assert model.training and all(parameter.requires_grad for parameter in model.parameters())


def test_every_kind_of_input_gives_the_same_vectors(embed, paths):
    expected, arrays = embed(paths), np.stack([np.asarray(Image.open(path)) for path in paths])
    for images in (map(str, paths), map(Image.open, paths), arrays, list(arrays)):
        np.testing.assert_array_equal(embed(images), expected)
    np.testing.assert_array_equal(embed(arrays[..., ::-1], colour="bgr"), expected)
    for one in (paths[0], str(paths[0]), arrays[0], Image.open(paths[0])):
        np.testing.assert_allclose(embed(one), expected[:1], atol=1e-5)
    assert embed([]).shape == (0, 960)


def test_boxes_are_cropped_clipped_and_read_in_the_stated_colour_order(embed):
    frame = np.random.default_rng(0).integers(256, size=(100, 200, 3), dtype=np.uint8)
    expected = embed([frame[20:80, 10:40], frame[:100, 170:]])
    boxes = [[10, 20, 40, 80], [170, -5, 260, 140.5]]
    np.testing.assert_array_equal(embed.embed_boxes(frame, boxes, colour="rgb"), expected)
    np.testing.assert_array_equal(embed.embed_boxes(frame[..., ::-1], torch.tensor(boxes), colour="bgr"), expected)
    assert embed.embed_boxes(frame, [], colour="bgr").shape == (0, 960)
    for bad, message in (
        ([[210, 0, 230, 50]], "is empty"),
        ([[0, 0, 9, 9, 0.9]], r"\(N, 4\)"),
        ([[0, 0, 1, 1]], "normalised"),
    ):
        with pytest.raises(UserError, match=message):
            embed.embed_boxes(frame, bad, colour="rgb")


@pytest.mark.parametrize("bad", [np.zeros((64, 32, 3)), np.zeros((3, 64, 32), np.uint8), torch.zeros(3, 64, 32), None])
def test_input_that_would_need_a_guess_is_refused(embed, bad):
    with pytest.raises(UserError, match="An image"):
        embed(bad)
