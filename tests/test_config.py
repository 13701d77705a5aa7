import runpy

import pytest

from torchreid_occ import UserError, build
from torchreid_occ.cli.arguments import take_overrides
from torchreid_occ.config_file import SHIPPED, dump_config, load_config, shipped_configs


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "mine.yaml").write_bytes(text.encode())
        return load_config(tmp_path / "mine.yaml")

    return load


@pytest.mark.parametrize("name", shipped_configs())
def test_every_shipped_config_is_valid_and_survives_saving(name, load):
    config = load_config(name)
    build.check_training(config)
    assert load(dump_config(config)) == config


def test_the_key_reference_is_current():
    reference = runpy.run_path(str(SHIPPED.parent / "tools" / "key_reference.py"))
    assert reference["PAGE"].read_text() == reference["page"]()


def test_the_ablations_are_the_eight_rows_of_table_2():
    rows = []
    for name in sorted(name for name in shipped_configs() if name.startswith("airhf_") and name[6].isdigit()):
        config = load_config(name)
        options = build.card(config).options
        rows.append(f"{int('odas' in config.data.transforms)}{int(options['alwie'])}{int(options['lhe'])}")
    assert rows == ["000", "100", "010", "001", "110", "101", "011", "111"]


@pytest.mark.parametrize(
    "text",
    [
        "train:\n  lr: 1e-4\ndata:\n  sources: [007]\n",
        "\ufeff# title\r\n---\r\nTrain:\r\n  LR: '0.0001'\r\n\r\ndata: {sources: 007}\r\ntest:\r\n",
        "train.lr: 1.0E-4\ndata.sources: ('007',)",
    ],
)
def test_yaml_as_people_write_it(load, text):
    assert load(text) == load_config(None, {"train.lr": 0.0001, "data.sources": ["007"]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {max_epochs: 3}", "mine.yaml 'train.max_epochs'. Did you mean 'train.max_epoch'"),
        ("train:\n  lr: 0,001", "'0,001' for key .* 'train.lr'"),
        ("train: {lr: 1}\ntrain: {seed: 1}", "line 2: key 'train' is given twice"),
        ("train:\n\tlr: 1", "not valid YAML"),
        ("model:\n  name:", "'model.name'"),
        ("train: 3", "'train'"),
        ("base: mine.yaml", "inherits from itself"),
        ("data: {type: video}", "video"),
        ("odas: {area: [0.5, 0.2]}", "lower bound first"),
        ("", "holds no"),
        ("a: &a [*a]", "nested too deeply"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "limit of 10,000"),
        ("#" * 2**21, "limit of 1 MB"),
    ],
    ids=range(13),
)
def test_bad_yaml_names_the_cause(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)


def test_overrides_are_found_after_a_flag_that_takes_a_list():
    line = "train -s data.csv b engine stock --transforms odas train.lrr 1e-4 data.targets [a,b] --root data.v2"
    words, overrides = take_overrides(line.split())
    assert words == ["train", "-s", "data.csv", "b", "--transforms", "odas", "--root", "data.v2"]
    assert overrides == {"engine": "stock", "train.lrr": "1e-4", "data.targets": ["a", "b"]}
