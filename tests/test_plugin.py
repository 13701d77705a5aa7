"""torchreid's own data manager and engines, driving our parts."""

import ast
import importlib.util
import pickle
from pathlib import Path

import pytest
import torch
import torchreid

import torchreid_occ
from torchreid_occ import UserError, host


def manager(root, **options):
    defaults = {"sources": "occluded_duke", "height": 128, "width": 64, "batch_size_train": 8, "workers": 0}
    return torchreid.data.ImageDataManager(str(root), use_gpu=False, **defaults | options)


@pytest.mark.parametrize(
    ("name", "loss", "transform", "sampler"),
    [
        ("airhf_vit_tiny", "triplet", "odas", "RandomIdentitySampler"),
        ("airhf_vit_tiny", "softmax", "odas", "RandomSampler"),
        ("dafe_vit_tiny", "triplet", "paired_views", "MultiBranchSampler"),
    ],
)
def test_stock_engines_train_every_parameter_and_their_checkpoint_opens(root, tmp_path, name, loss, transform, sampler):
    data = manager(root, transforms=["random_flip", transform], train_sampler=sampler)
    model = torchreid.models.build_model(name, data.num_train_pids, loss, pretrained=False)
    optimizer = torchreid.optim.build_optimizer(model, "adam", lr=1e-3, weight_decay=0)
    scheduler = torchreid.optim.build_lr_scheduler(optimizer)
    kind = torchreid.engine.ImageTripletEngine if loss == "triplet" else torchreid.engine.ImageSoftmaxEngine
    engine = kind(data, model, optimizer, scheduler=scheduler, use_gpu=False)
    # torchreid's ranking needs more gallery images than ranks.
    data.test_loader["occluded_duke"]["gallery"].dataset.data *= 3
    engine.run(save_dir=str(tmp_path), max_epoch=1)

    # A bias that the maths cancels gets rounding noise, under 1e-6 of its weight's gradient. Real ones get about 1e-3.
    sizes = {key: float(parameter.grad.abs().max()) for key, parameter in model.named_parameters()}
    assert {key for key, size in sizes.items() if size < 1e-10} == set()
    assert {
        key for key, size in sizes.items() if key.endswith("bias") and size < 2e-5 * sizes[key[:-4] + "weight"]
    } == set()

    checkpoint = str(tmp_path / "model" / "model.pth.tar-1")
    again = torchreid.models.build_model(name, data.num_train_pids, loss, pretrained=False)
    assert torchreid.utils.resume_from_checkpoint(checkpoint, again) == 1
    torchreid.utils.load_pretrained_weights(again, checkpoint)
    images = torch.randn(2, 3, 256, 128)
    extractor = torchreid.utils.FeatureExtractor(name, checkpoint, device="cpu", verbose=False)
    torch.testing.assert_close(extractor(images), model.eval()(images))
    torch.testing.assert_close(again.eval()(images), model(images))


def test_odas_and_views_combine_and_the_loader_pickles(root):
    data = manager(root, transforms=["odas", "paired_views"], train_sampler="MultiBranchSampler")
    batches = list(data.train_loader)
    assert len(batches) == len(data.train_loader) == 4
    assert batches[0]["img"].shape == (8, 3, 3, 128, 64)
    for loader in (data.train_loader, data.test_loader["occluded_duke"]["query"]):
        assert pickle.loads(pickle.dumps((loader.dataset, loader.collate_fn)))[0][0]["pid"] == loader.dataset[0]["pid"]


def test_odas_changes_only_what_it_covers(root):
    plain, pasted = (
        next(iter(manager(root, transforms=names, train_sampler="SequentialSampler").train_loader))["img"]
        for names in ([], ["odas"])
    )
    changed = ((plain - pasted).abs() > 1e-4).any(1).float().mean((1, 2))
    assert 0.1 < changed.max() <= 0.51
    assert changed.min() == 0


def test_a_stock_model_refuses_views_before_training(root):
    model = torchreid.models.build_model("resnet18", 8, pretrained=False)
    with pytest.raises(UserError, match="paired_views"):
        torchreid.engine.ImageSoftmaxEngine(manager(root, transforms=["paired_views"]), model, None)


def test_whatever_torchreid_imports_is_installed_with_us():
    """It declares nothing, and imports some packages only when a dataset is first prepared."""
    packages = [path.parent for path in Path(torchreid.__file__).parent.rglob("__init__.py")]
    files = [path for package in packages for path in package.glob("*.py") if path.name != "setup.py"]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_bytes()))]
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    assert "h5py" in names
    assert [name for name in names if not importlib.util.find_spec(name.partition(".")[0])] == []


def test_registering_again_changes_nothing():
    before = set(host.DATASETS), set(host.MODELS)
    importlib.reload(torchreid_occ)
    assert (set(host.DATASETS), set(host.MODELS)) == before
    assert not hasattr(torchreid.models.build_model.torchreid_stock, "torchreid_stock")
    assert host.DATASETS["market1501"].__module__.startswith("torchreid.")
    with pytest.raises(TypeError, match="num_classes"):
        torchreid.models.build_model("resnet18")


def test_a_test_only_set_is_a_target_and_never_a_source(root, touch_images):
    touch_images(root / "Partial_iLIDS", [f"{side}/{person}.jpg" for side in ("Probe", "Gallery") for person in (1, 2)])
    query, gallery = manager(root, targets="partial_ilids").fetch_test_loaders("partial_ilids")
    assert [item[1:3] for item in query + gallery] == [(1, 0), (2, 0), (1, 1), (2, 1)]
    with pytest.raises(UserError, match="for testing only"):
        manager(root, sources="partial_ilids")


def test_own_data_joins_another_source_with_nobody_lost(root, tmp_path, touch_images):
    touch_images(tmp_path, [f"{person}/{shot}.png" for person in range(1, 11) for shot in range(2)])
    torchreid_occ.register_dataset("shop", tmp_path)
    data = manager(root, sources=["occluded_duke", "shop"], targets="shop", k_tfm=2)
    assert {item[1] for item in data.train_loader.dataset.train} == set(range(8 + 7))
    assert len(data.train_loader.dataset[0]["img"]) == 2
    del host.DATASETS["shop"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transforms": ["odass"]}, "Did you mean 'odas'"),
        ({"transforms": ["odas", "flip"]}, "Unknown transform 'flip'"),
        ({"norm_mean": [0.5] * 3}, "norm_std"),
        ({"combineall": True}, "combineall"),
        ({"train_sampler": "MultiBranchSampler", "batch_size_train": 10}, "multiple of"),
    ],
)
def test_what_stock_would_pass_over_is_refused(root, options, message):
    with pytest.raises(UserError, match=message):
        manager(root, **options)
