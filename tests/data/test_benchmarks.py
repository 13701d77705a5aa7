import pytest
import torchreid

from torchreid_occ import UserError
from torchreid_occ.data.catalog import Catalog
from torchreid_occ.data.stock import stock_lists

MARKET = [
    "bounding_box_train/0002_c1s1_000451_03.jpg",
    "bounding_box_train/0007_c2s3_070952_01.jpg",
    "query/0001_c1s1_001051_00.jpg",
    "bounding_box_test/0001_c2s1_000301_00.jpg",
    "bounding_box_test/0000_c1s1_000151_01.jpg",
    "bounding_box_test/-1_c1s1_000401_03.jpg",
]


def labels(records):
    return [(record.identity, record.camera) for record in records]


@pytest.mark.parametrize("folder", ["market1501/Market-1501-v15.09.15", "market1501", "MARKET-1501-V15.09.15"])
def test_market_in_each_layout_with_clutter_and_a_misleading_path(tmp_path, touch_images, folder):
    root = tmp_path / "exp7_c1"
    touch_images(root / folder, [name.upper() for name in MARKET] + ["QUERY/__MACOSX/0009_c1.jpg", "QUERY/._1_c1.jpg"])
    (root / folder / "QUERY/Thumbs.db").touch()
    for given in (root, root / folder):
        splits = Catalog(str(given)).open("market1501")
        assert labels(splits.train) == [("2", "1"), ("7", "2")]
        assert labels(splits.query + splits.gallery) == [("1", "1"), ("0", "1"), ("1", "2")]
        assert "train has 2 images where 12,936 are published" in splits.notes[0]


def test_our_market_reader_gives_torchreids_lists(tmp_path, touch_images):
    touch_images(tmp_path / "market1501/Market-1501-v15.09.15", MARKET)
    stock = torchreid.data.datasets.Market1501(str(tmp_path), verbose=False)
    ours = stock_lists(Catalog(str(tmp_path)).open("market1501"))
    assert ours == (sorted(stock.train), sorted(stock.query), sorted(stock.gallery))


@pytest.mark.parametrize(
    ("name", "query", "gallery"),
    [
        (
            "occluded_reid",
            "Occluded_REID/occluded_body_images/00N/00N_01.tif",
            "Occluded_REID/whole_body_images/00N/00N_01.tif",
        ),
        ("occluded_reid", "OccludedREID/query/00N_01.jpg", "OccludedREID/gallery/00N_01.jpg"),
        ("occluded_reid", "Occluded_REID/query/000N_c1s1_01.jpg", "Occluded_REID/bounding_box_test/000N_c1s1_01.jpg"),
        (
            "partial_reid",
            "Partial-REID_Dataset/partial_body_images/00N_001.jpg",
            "Partial-REID_Dataset/whole_body_images/00N_001.jpg",
        ),
        (
            "partial_reid_occluded",
            "PartialREID/occluded_body_images/00N_001.jpg",
            "PartialREID/whole_body_images/00N_001.jpg",
        ),
        ("partial_ilids", "Partial_iLIDS/Probe/N.jpg", "Partial_iLIDS/Gallery/N.jpg"),
        ("partial_ilids", "Partial_iLIDS/partial_body_images/00N.jpg", "Partial_iLIDS/whole_body_images/N.jpg"),
        ("partial_ilids", "PartialiLIDS/query/N_1.jpg", "PartialiLIDS/gallery/N_1.jpg"),
    ],
)
def test_test_only_layouts(tmp_path, touch_images, name, query, gallery):
    names = [pattern.replace("N", person) for pattern in (query, gallery) for person in "12"]
    touch_images(tmp_path, names + [each.replace(".tif", ".jpg") for each in names])
    splits = Catalog(str(tmp_path)).open(name)
    assert splits.train == []
    assert labels(splits.query + splits.gallery) == [("1", "0"), ("2", "0"), ("1", "1"), ("2", "1")]
    assert splits.query[0].path.endswith(query[-4:])


@pytest.mark.parametrize("lists", ["Occluded_Duke", "Occluded-DukeMTMC-Dataset/Occluded_Duke", "dukemtmc-reid", "."])
def test_occluded_duke_from_name_lists(tmp_path, touch_images, lists):
    files = ["bounding_box_train/0001_c1_f1.jpg", "bounding_box_train/0001_c2_f2.jpg", "query/0005_c1_f3.jpg"]
    touch_images(tmp_path / "dukemtmc-reid/DukeMTMC-reID", [*files, "bounding_box_test/0005_c2_f4.jpg"])
    (tmp_path / lists).mkdir(parents=True, exist_ok=True)
    names = {
        "train": "0001_c1_f1.jpg\r\n\r\n",
        "query": "0005_c1_f3.jpg\n0005_c2_f4.jpg",
        "gallery": "0005_c2_f4.jpg\n",
    }
    for split, text in names.items():
        (tmp_path / lists / f"{split}.list").write_text(text)
    splits = Catalog(str(tmp_path)).open("occluded_duke")
    assert [count["images"] for count in splits.counts().values()] == [1, 2, 1]
    (tmp_path / lists / "train.list").write_text("0009_c1_f9.jpg")
    with pytest.raises(UserError, match="0009_c1_f9"):
        Catalog(str(tmp_path)).open("occluded_duke")


@pytest.mark.parametrize("name", ["market1501", "dukemtmcreid", "viper", "msmt17"])
def test_a_mistyped_root_creates_and_downloads_nothing(tmp_path, name):
    with pytest.raises(UserError, match=name):
        Catalog(str(tmp_path / "typo")).open(name)
    assert not list(tmp_path.iterdir())


def test_a_name_without_an_id_is_an_error(tmp_path, touch_images):
    touch_images(tmp_path / "market1501", [*MARKET, "query/holiday.jpg"])
    with pytest.raises(UserError, match=r"holiday\.jpg"):
        Catalog(str(tmp_path)).open("market1501")
