from dash_ray.config.data import DataSettings
from dash_ray.data.audit import audit
from tests.data.samples import encode, folders, loaded, noise, put


def test_clean_data(root):
    report = audit(DataSettings(data=folders(root, {"cat": 10, "dog": 20})))
    assert report.ok
    assert report.counts == {"train": [9, 18], "val": [1, 2]}
    assert "27 train, 3 val (held out)" in str(report)


def test_every_kind_of_problem_is_reported(root):
    folders(root, {"train/cat": 20, "train/dog": 1, "val/cat": 1})
    put(root / "val/cat/again.bmp", encode(noise(0), "BMP"))
    put(root / "train/dog/wrong.png", encode(noise(1)))
    put(root / "val/dog/large.png", encode(noise(30, 40)))
    put(root / "val/dog/broken.png", b"")
    report = audit(DataSettings(data=root))
    assert not report.ok
    assert (report.stored_sizes, report.corrupt) == (
        {(8, 8): 24, (40, 40): 1},
        ["val/dog/broken.png: empty"],
    )
    assert (len(report.leaks), len(report.conflicts)) == (1, 1)
    for line in (
        "train/cat/0.png (train, cat) = val/cat/again.bmp (val, cat)",
        "train/cat/1.png (train, cat) = train/dog/wrong.png (train, dog)",
        "Unbalanced: from 2 to 20",
        "val/dog/broken.png: empty",
    ):
        assert line in str(report)
    assert "1 val images are also training images" in loaded(root, skip_corrupt=True).notes[-1]


def test_nothing_readable_is_still_a_report(root):
    put(root / "a/0.png", b"")
    put(root / "b/1.png", b"")
    assert "Unreadable images: 2" in str(audit(DataSettings(data=root)))


def test_many_classes_are_abridged(root):
    folders(root, {f"class{number}": 1 for number in range(25)})
    assert "(5 more)" in str(audit(DataSettings(data=root)))
