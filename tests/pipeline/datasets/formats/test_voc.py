import pytest

from ovd.pipeline.runtime.errors import InputError
from tests.coco_dataset import list_boxes, run_ingest, write_files, write_images

BOX = "<bndbox><xmin>4</xmin><ymin>5.0</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
XML = f"""<annotation><filename>old name.png</filename><size><width>64</width><height>48</height></size>
<object><name> horse </name><part><name>head</name>{BOX.replace("30", "9")}</part>{BOX}</object></annotation>"""


@pytest.mark.parametrize(("images", "labels"), [("JPEGImages/", "Annotations/"), ("", ""), ("pics/", "xml/")])
def test_voc_image_is_one_with_files_name_and_parts_are_no_objects(tmp_path, images, labels):
    write_files(write_images(tmp_path, f"{images}a.jpg", "SegmentationClass/a.png"), {f"{labels}a.xml": XML})
    tables, summary = run_ingest(tmp_path)
    assert list_boxes(tables) == [("a.jpg", "horse", [4, 5, 30, 40])] and summary["train_images"] == 1


@pytest.mark.parametrize(("file", "names"), [("val.txt", "abc"), ("Validation.txt", ["x/0", "y/0", "y/1"])])
def test_voc_image_sets_give_split(tmp_path, file, names):
    write_images(tmp_path, *(f"JPEGImages/{name}.jpg" for name in names))
    write_files(
        tmp_path, {f"Annotations/{name}.xml": XML for name in names} | {f"ImageSets/Main/{file}": f"{names[1]}\r\n"}
    )
    assert [row["image"] for row in run_ingest(tmp_path)[0]["val_images"]] == [f"JPEGImages/{names[1]}.jpg"]


def test_voc_directory_for_each_class_is_one_source(tmp_path):
    write_images(tmp_path, "horses/a.jpg", "dog/b.jpg")
    tables, _ = run_ingest(write_files(tmp_path, {"horses/a.xml": XML, "dog/b.xml": XML.replace("horse", "dog")}))
    assert len(list_boxes(tables)) == 2 and tables["train_unboxed"] == tables["val_unboxed"] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (XML[:150], r"a.xml is not valid XML, or is cut off: .*line 2"),
        (XML.replace(">40<", "><"), "a.xml, object 1: bndbox/ymax should be a number"),
        (XML.replace(">64<", ">640<"), "labelled at 640×48, but the file is 64×48"),
    ],
)
def test_voc_bad_file_is_rejected_with_location(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        run_ingest(write_files(write_images(tmp_path, "a.jpg"), {"a.xml": text}))


def write_voc(root, names):
    return write_files(
        write_images(root, *(f"JPEGImages/{name}.jpg" for name in names)),
        {f"Annotations/{name}.xml": XML for name in names},
    )


@pytest.mark.parametrize("directory", ["ImageSets/Main/", ""])
@pytest.mark.parametrize(
    ("lists", "train", "val"),
    [
        ({"train": "a\nb", "val": "c"}, "ab", "c"),
        ({"train": "a", "val": "b", "trainval": "a\nb", "test": "c", "horse_val": "d 1"}, "a", "b"),
        ({"trainval": "a\nb", "test": "c.jpg"}, "ab", "c"),
    ],
)
def test_voc_declared_split_is_used_exactly(tmp_path, directory, lists, train, val):
    write_files(write_voc(tmp_path, "abcde"), {f"{directory}{name}.txt": text for name, text in lists.items()})
    tables, summary = run_ingest(tmp_path)
    assert ["".join(row["image"][-5] for row in tables[f"{split}_images"]) for split in ("train", "val")] == [
        train,
        val,
    ]
    assert not summary["warnings"]


def test_voc_file_with_unknown_encoding_name_is_read(tmp_path):
    text = '<?xml version="1.0" encoding="ANSI"?>' + XML.replace("horse", "café")
    (write_voc(tmp_path, "a") / "Annotations/a.xml").write_text(text, encoding="cp1252")
    assert list_boxes(run_ingest(tmp_path)[0]) == [("a.jpg", "café", [4, 5, 30, 40])]


def test_voc_keeps_difficult_flag_and_cvats_rotation(tmp_path):
    extra = (
        "<difficult>1</difficult><attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    )
    tables, _ = run_ingest(
        write_files(write_voc(tmp_path, "a"), {"Annotations/a.xml": XML.replace("<part>", f"{extra}<part>")})
    )
    assert tables["train_boxes"][0]["difficult"] and list_boxes(tables) == [("a.jpg", "horse", [0, 9.5, 34.5, 35.5])]


def test_voc_stated_file_name_chooses_between_two_images(tmp_path):
    write_images(write_voc(tmp_path, "a"), "JPEGImages/a.png")
    with pytest.raises(InputError, match=r"a.xml could belong to JPEGImages/a.jpg or JPEGImages/a.png"):
        run_ingest(tmp_path)
    write_files(tmp_path, {"Annotations/a.xml": XML.replace("old name.png", "a.png")})
    assert [row[0] for row in list_boxes(run_ingest(tmp_path)[0])] == ["a.png"]


def test_voc_directories_that_disagree_are_rejected(tmp_path):
    write_files(write_images(tmp_path, "pics/a.jpg"), {"anna/a.xml": XML, "ben/a.xml": XML.replace(">40<", ">20<")})
    with pytest.raises(InputError, match=r"anna/\*.xml and ben/\*.xml label 1 images differently"):
        run_ingest(tmp_path)
