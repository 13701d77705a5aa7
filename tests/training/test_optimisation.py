import math

import pytest
import torch
import torchreid

from torchreid_occ import build, build_loss, create_model
from torchreid_occ.config_file import load_config
from torchreid_occ.hardware import Hardware
from torchreid_occ.training.engine import FastEngine, Objective
from torchreid_occ.training.schedule import WarmupCosine


@pytest.mark.parametrize("epochs", [160, 8])
def test_warm_up_shrinks_with_the_run(epochs):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=2)
    schedule = WarmupCosine(optimizer, epochs, 5 / 160)
    for done, factor in ((2.5, 0.5), (5, 1), (5 + 155 / 3, (1 + math.cos(math.pi / 3)) / 2), (160, 0)):
        schedule.move_to(done / 160 * epochs)
        assert optimizer.param_groups[0]["lr"] == pytest.approx(2 * factor)


def test_every_parameter_gets_its_layers_rate():
    keys = {"train.optim": "adamw", "train.lr": 1, "train.new_lr_mult": 5, "train.layer_decay": 0.5}
    model = create_model("airhf_vit_tiny", pretrained=False)
    groups = build.optimizer(load_config(None, keys), model).param_groups
    group_of = {id(parameter): group for group in groups for parameter in group["params"]}
    found = {name: (group_of[id(p)]["lr"], group_of[id(p)]["weight_decay"]) for name, p in model.named_parameters()}
    assert found["backbone.cls_token"] == (0.5**12, 0)
    assert found["backbone.blocks.10.mlp.fc1.weight"] == (0.5, 5e-4)
    assert found["backbone.readout.norm.weight"] == (1, 0)
    assert found["alwie.0.interaction.gain"] == found["lhe.class_offsets.0"] == (5, 0)
    assert found["classifier.0.weight"] == (5, 5e-4)


def test_our_engine_runs_from_torchreids_data_manager_and_keeps_frozen_parameters_frozen(root):
    data = torchreid.data.ImageDataManager(str(root), "occluded_duke", height=32, width=16, workers=0)
    model = create_model("vit_tiny", pretrained=False, num_classes=8)
    frozen, free = model.backbone.cls_token.requires_grad_(False), model.backbone.pos_embed
    before = frozen.clone(), free.clone()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    engine = FastEngine(data, model, optimizer, None, Objective(build_loss("identity")), Hardware.choose("cpu"))
    engine.max_epoch = 1
    engine.train()
    assert torch.equal(frozen, before[0]) and not torch.equal(free, before[1])
