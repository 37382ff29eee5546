import io
import json

import numpy as np
import pytest
from PIL import Image

from mlx import MlxError
from mlx.base import limits
from mlx.datasets.modalities.image_decoding import decode
from tests.datasets.helpers import read, sets


def png(shade=0):
    file = io.BytesIO()
    Image.new("L", (4, 4), shade).save(file, "png")
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.png", Image.new("L", (4, 4), 100), (100, 100, 100)),
        ("palette.gif", Image.new("RGB", (4, 4), (255, 0, 0)).convert("P"), (255, 0, 0)),
        ("clear.png", Image.new("RGBA", (4, 4), (0, 0, 0, 0)), (255, 255, 255)),
        ("cmyk.jpg", Image.new("CMYK", (4, 4), (255, 0, 0, 0)), (0, 255, 255)),
        ("deep.png", Image.fromarray(np.full((4, 4), 257 * 60, np.uint16)), (60, 60, 60)),
        ("deep.tif", Image.fromarray(np.full((4, 4), 257 * 60, np.uint16)), (60, 60, 60)),
    ],
)
def test_every_mode_becomes_the_right_rgb(name, image, colour, tmp_path):
    image.save(tmp_path / name)
    assert decode(tmp_path / name).getpixel((1, 1)) == pytest.approx(colour, abs=2)


def test_exif_rotation(tmp_path):
    image, exif = Image.fromarray(np.array([[0, 255]], np.uint8)), Image.Exif()
    exif[0x0112] = 6
    image.save(tmp_path / "turned.png", exif=exif)
    assert np.asarray(decode(tmp_path / "turned.png"))[..., 0].tolist() == [[0], [255]]


def test_too_many_pixels(write, monkeypatch):
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 15)
    with pytest.raises(MlxError, match=r"big\.png.*past the limit"):
        decode(write("big.png", png()))


def test_paths_and_bare_ids(write, tmp_path):
    files = [write(f"pictures/{name}", png()) for name in ("x/one.png", "y/two.PNG", "y/three.png")]
    table = write("tables/t.csv", "image,labels\nx\\one.png,a\ntwo,a\nthree.png,b\n")
    dataset = read(table, image="image", root=str(tmp_path / "pictures"))
    assert (list(dataset.inputs.items), dataset.ids[1]) == (files, "two")
    with pytest.raises(MlxError, match=r"3 of 3 images.*two, three\.png.*data\.root"):
        read(table, image="image")
    write("pictures/x/two.png", png())
    with pytest.raises(MlxError, match="'two' could be any of"):
        read(table, image="image", root=str(tmp_path / "pictures"))


def test_an_unreadable_image_fails_or_is_skipped(write, caplog):
    for name, content in [("1.png", png()), ("2.png", png()[:45]), ("3.png", png())]:
        write(name, content)
    table = write("t.csv", "image,labels\n1.png,a\n2.png,b\n3.png,c\n")
    with pytest.raises(MlxError, match=r"2\.png.*data\.unreadable=skip"):
        read(table, image="image")
    dataset = read(table, image="image", unreadable="skip")
    assert (list(dataset.ids), sets(dataset)) == (["1.png", "3.png"], [{"a"}, {"c"}])
    assert "2.png" in caplog.text


def test_one_folder_a_label(write, tmp_path):
    for name, shade in [("cat/1.png", 1), ("dog/1.png", 2), ("dog/copy.png", 1), ("cat/.hidden.png", 3)]:
        write(f"set/{name}", png(shade))
    dataset = read(tmp_path / "set")
    assert (list(dataset.ids), sets(dataset)) == (["cat/1.png", "dog/1.png"], [{"cat", "dog"}, {"dog"}])
    assert len(read(tmp_path / "set", "input", dataset)) == 3
    write("set/loose.png", png())
    with pytest.raises(MlxError, match=r"loose\.png"):
        read(tmp_path / "set")


def test_coco(write):
    for name in ("p.png", "q.png"):
        write(f"val2017/{name}", png())
    document = {
        "images": [{"id": 9, "file_name": "p.png"}, {"id": 4, "file_name": "q.png"}],
        "categories": [{"id": 1, "name": "person"}, {"id": 90, "name": "hair drier"}, {"id": 3, "name": "car"}],
        "annotations": [{"image_id": 9, "category_id": category} for category in (90, 1, 90)],
    }
    dataset = read(write("annotations/instances_val2017.json", json.dumps(document)))
    assert (list(dataset.ids), sets(dataset)) == ([9, 4], [{"person", "hair drier"}, set()])
    assert dataset.labels.names == ["person", "hair drier", "car"]
    document["annotations"][1]["category_id"] = 2
    with pytest.raises(MlxError, match=r"annotations\[1\]: no category"):
        read(write("annotations/instances_val2017.json", json.dumps(document)))


def test_voc(write, tmp_path):
    objects = {
        "i1": "<object><name>person</name><part><name>hand</name></part></object>",
        "i2": "<object><name>car</name></object>",
    }
    for name, content in objects.items():
        write(f"voc/JPEGImages/{name}.png", png())
        write(f"voc/Annotations/{name}.xml", f"<annotation>{content}</annotation>")
    assert sets(read(tmp_path / "voc")) == [{"person"}, {"car"}]
    assert sets(read(write("voc/ImageSets/Main/val.txt", "i2\r\n"))) == [{"car"}]


def test_voc_files_beside_their_images(write, tmp_path, caplog):
    for name, label in [("train/0", "cat"), ("train/1", "dog"), ("valid/0", "cat")]:
        write(f"set/{name}.png", png())
        write(f"set/{name}.xml", f"<annotation><object><name>{label}</name></object></annotation>")
    write("set/train/unlabelled.png", png())
    assert sets(read(tmp_path / "set/train")) == [{"cat"}, {"dog"}]
    assert "no XML file beside them: unlabelled.png" in caplog.text
    with pytest.raises(MlxError, match="has folders for the splits train, val"):
        read(tmp_path / "set")
