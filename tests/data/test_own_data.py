import shutil

import numpy as np
import pytest

from torchreid_occ import UserError
from torchreid_occ.data.catalog import Catalog
from torchreid_occ.data.checks import checked, inspect
from torchreid_occ.data.manifest import write_manifest
from torchreid_occ.data.splits import combine_sources, labels_of
from torchreid_occ.evaluation.ranking import score_distances

PEOPLE = [f"{person}/{shot}.jpg" for person in ("Zoë", "007", "=SUM(A1)", "d", "e", "f", "g") for shot in range(3)]
CLEAN = "path,id,camera,split\nim/a.jpg,007,1,train\nim/b.jpg,8,1,query\nim/c.jpg,8,2,gallery\n"


def read(path, **options):
    return Catalog(**options).open(str(path))


@pytest.fixture
def csv(tmp_path, touch_images):
    touch_images(tmp_path, ["im/a.jpg", "im/b.jpg", "im/c.jpg"])

    def write(text, encoding="utf-8"):
        (tmp_path / "people.csv").write_bytes(text.encode(encoding))
        return read(tmp_path / "people.csv")

    return write


def test_a_folder_per_person_gets_a_seeded_split_that_survives_saving(tmp_path, touch_images):
    folder = touch_images(tmp_path / "people", PEOPLE)
    splits = read(folder)
    train, test = ({record.identity for record in records} for records in (splits.train, splits.gallery))
    assert (len(train), len(test), train & test) == (5, 2, set())
    assert read(folder) == splits
    assert any(read(folder, split_id=seed).gallery != splits.gallery for seed in (1, 2))
    write_manifest(tmp_path / "split.csv", splits)
    assert "'=SUM(A1)" in (tmp_path / "split.csv").read_text()
    assert read(tmp_path / "split.csv").items() == splits.items()


def test_without_cameras_every_other_image_matches_and_never_the_query_or_its_copy(tmp_path, touch_images):
    touch_images(tmp_path, ["gallery/a/1.jpg", "gallery/a/2.jpg", "gallery/b/1.jpg"])
    shutil.copytree(tmp_path / "gallery/a", tmp_path / "query/a")
    scores = score_distances(np.array([[0, 2, 1], [1, 0, 2.0]]), labels_of(checked(read(tmp_path))))
    assert scores.first_rank.tolist() == [2, 1]


def test_market_style_names_may_be_words(tmp_path, touch_images):
    touch_images(tmp_path / "crops", [f"{name}_c{camera}_1.png" for name in ("ann_lee", "bo") for camera in (1, 12)])
    splits = read(tmp_path, test_share=1)
    assert [record[1:3] for record in splits.query] == [("ann_lee", "12"), ("ann_lee", "1"), ("bo", "12"), ("bo", "1")]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["IMG_001.jpg", "IMG_002.jpg"], "Cannot tell who"),
        (["a/1.jpg", "b/1.jpg", "stray.jpg"], "stray.jpg lies beside"),
        (["day1/0001_c1_1.jpg", "day1/0002_c1_1.jpg", "day2/0001_c1_2.jpg"], "should be one person"),
        (["007/1.jpg", "7/1.jpg"], "both '007' and '7'"),
        (["whole_body_images/001_1.jpg", "partial_body_images/001_1.jpg"], "like a benchmark"),
    ],
)
def test_ambiguous_folders(tmp_path, touch_images, names, message):
    with pytest.raises(UserError, match=message):
        read(touch_images(tmp_path, names))


def test_sources_combine_with_nobody_merged(tmp_path, touch_images):
    source = read(touch_images(tmp_path, PEOPLE))
    assert len({record.identity for record in combine_sources([source, source], False)}) == 10
    assert len(combine_sources([source], True)) == len(PEOPLE)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "People, January\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("path,id,camera,split", "File Name,Person ID,CAM,Split").replace("train", "Train"),
        CLEAN.replace("im/a.jpg", ".\\IM\\A.JPG"),
        CLEAN + CLEAN,
    ],
)
def test_a_csv_as_people_save_it(csv, text):
    clean = csv(CLEAN)
    assert [record[1:3] for record in clean.train + clean.query] == [("007", "1"), ("8", "1")]
    assert csv(text).items() == clean.items()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("camera", "kamera", "column 'kamera' may mean camera"),
        ("camera", "pid", "both mean id"),
        ("path,", "", "no header row"),
        ("007", "", "line 2: column 'id' has no value"),
        ("007", "#REF!", "has no value"),
        ("007", "08", "both '08' and '8'"),
        ("007", "1.2E+11", "rounded"),
        ("007", "Lee, Ann", "more cells"),
        ("train", "val", "unknown split 'val'"),
        ("im/a.jpg", "C:\\data\\a.jpg", "relative to the CSV"),
        ("im/a.jpg", "im/b.jpg", "another id"),
    ],
)
def test_an_ambiguous_csv_names_the_cause(csv, old, new, message):
    with pytest.raises(UserError, match=message):
        csv(CLEAN.replace(old, new))


def test_a_csv_in_another_encoding_or_over_the_limit(csv, tmp_path):
    with pytest.raises(UserError, match="not UTF-8"):
        csv(CLEAN, "utf-16")
    with open(tmp_path / "people.csv", "wb") as file:
        file.truncate(2**30)
    with pytest.raises(UserError, match="limit of 256 MB"):
        read(tmp_path / "people.csv")


def test_checks_find_each_problem(tmp_path, touch_images, cli):
    names = ["train/a/1.jpg", "train/a/2.jpg", "train/alone/1.jpg", "query/b/1.jpg", "query/c/1.jpg", "gallery/b/2.jpg"]
    touch_images(tmp_path, names)
    shutil.copy(tmp_path / "train/a/1.jpg", tmp_path / "gallery/b/3.jpg")
    report = cli.json("data", "check", tmp_path)
    assert report["train"] == {"images": 3, "ids": 2, "cameras": 0}
    assert [problem["kind"] for problem in report["problems"]] == [
        "unmatched_queries",
        "single_image",
        "identical_files",
    ]

    touch_images(tmp_path, ["train/b/9.jpg"])
    broken = tmp_path / "train/a/2.jpg"
    broken.write_bytes(broken.read_bytes()[:-40])
    shutil.move(tmp_path / "gallery/b", tmp_path / "gallery/z")
    fatal = [problem.kind for problem in inspect(read(tmp_path))[1] if problem.fatal]
    assert fatal == ["unreadable", "shared_identities", "no_match"]
    assert "2.jpg" in cli.error("train", "-s", tmp_path, "-t", tmp_path, "data.save_dir", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_checked_images_are_not_decoded_again(tmp_path, touch_images, monkeypatch):
    splits = read(touch_images(tmp_path, PEOPLE))
    first = inspect(splits)
    monkeypatch.setattr("torchreid_occ.data.checks.read_image", pytest.fail)
    assert inspect(splits) == first
