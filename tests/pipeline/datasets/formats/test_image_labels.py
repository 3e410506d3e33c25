import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ovd.pipeline.runtime.errors import InputError
from tests.coco_dataset import list_rows, run_ingest, write_files, write_images

NOVEL = ["cat", "red panda"]


@pytest.fixture
def root(tmp_path):
    return write_images(tmp_path, "train/a.jpg", "train/b.png")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train/metadata.csv", 'file_name,text\na.jpg,"A cat, asleep"\nb.png,\n'),
        ("train/metadata.jsonl", '{"file_name": "b.png"}\n\n{"file_name": "a.jpg", "caption": ["A cat, asleep"]}'),
        ("list.csv", "\ufeffMy photos;;\r\n;;\r\nCaption;File Name;\r\nA cat, asleep;train\\a.jpg;\r\n;;\r\n"),
        ("list.tsv", "image\tdescription\na\tA cat, asleep\n"),
    ],
)
def test_tabular_captions_however_they_are_saved(root, name, text):
    tables, summary = run_ingest(write_files(root, {name: text}))
    assert list_rows(tables, "captions") == [("train/a.jpg", "A cat, asleep")] and summary["train_images"] == 2


def test_tabular_parquet(root):
    pq.write_table(pa.table({"file_name": ["a.jpg"], "tags": [["cat"]]}), root / "train/metadata.parquet")
    assert list_rows(run_ingest(root)[0], "tags") == [("train/a.jpg", "cat")]


@pytest.mark.parametrize("cell", ["Cats;red_panda;sky", '"kitten, Red Panda, sky"', "\"['cat', 'red panda', 'sky']\""])
def test_tabular_tags_become_class_names(root, cell):
    tables, summary = run_ingest(
        write_files(root, {"t.csv": f"file,tags\na.jpg,{cell}"}), NOVEL, synonyms={"cat": ["kitten"]}
    )
    assert list_rows(tables, "tags") == [("train/a.jpg", "cat"), ("train/a.jpg", "red panda")]
    assert "name no class" in summary["warnings"] and "sky" in summary["warnings"]


def test_tabular_labels_that_are_not_read_are_reported(root):
    texts = {"a.csv": "a.jpg,cat", "b.csv": "filename,class,xmin\na.jpg,cat,1", "c.json": '{"shapes": []}'}
    warnings = run_ingest(write_files(root, texts))[1]["warnings"]
    assert "boxes in b.csv are not read" in warnings and "(1): a.csv" in warnings and "LabelMe JSON" in warnings


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.csv", "file,text\na.jpg,a cat, asleep", "m.csv, line 2 has more cells"),
        ("m.csv", "file,text\n,a cat\na.jpg,a dog", "line 2 has a label but no file name"),
        ("m.csv", "file,text\ngone.jpg,a cat\ntrain/a.jpg,a dog", "gone.jpg: missing"),
        ("m.jsonl", '{"file": "a.jpg", "text": "x"}\n{"file": "b', "m.jsonl, line 2 is not valid JSON"),
    ],
)
def test_tabular_bad_tabular_file_is_rejected_with_location(root, name, text, message):
    with pytest.raises(InputError, match=message):
        run_ingest(write_files(root, {name: text}))


ACCENTED_TAGS = [("train/a.jpg", "café crème"), ("train/b.png", "thé glacé")]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize("separator", ";\t")
def test_tabular_file_is_read_in_each_encoding(root, encoding, separator):
    rows = [("file_name", "tags"), *ACCENTED_TAGS]
    (root / "tags.csv").write_bytes("".join(f"{separator.join(row)}\r\n" for row in rows).encode(encoding))
    assert list_rows(run_ingest(root, ["café crème", "thé glacé"])[0], "tags") == ACCENTED_TAGS


def test_tabular_file_may_be_workbook(root):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    worksheet = workbook.create_sheet("Tags")
    for row in [("My images",), (), ("File name", "Tags"), *ACCENTED_TAGS]:
        worksheet.append(row)
    workbook.save(root / "tags.xlsx")
    assert list_rows(run_ingest(root, ["café crème", "thé glacé"])[0], "tags") == ACCENTED_TAGS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file,tags,split\na.jpg,cat,train\nb.png,cat,test\nTotal,2,", ["cat"]),
        ("file,tag,tag\na.jpg,cat,red panda", ["cat", "red panda"]),
        ("ImageID,LabelName,Confidence\na,cat,1\na,red panda,0\nb,cat,0.0", ["cat"]),
        ("file,tags\na.jpg,cat\nb.png,N/A\nN/A,\na.jpg,nan", ["cat"]),
    ],
)
def test_tabular_rows_are_read_as_meant(root, text, expected):
    tables, summary = run_ingest(write_files(root, {"tags.csv": text}), NOVEL)
    assert list_rows(tables, "tags") == [("train/a.jpg", tag) for tag in expected] and not summary["warnings"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('file,text\na.jpg,"a cat\nb.png,a dog', "line 2 opens a quote"),
        ('file,text\na.jpg,"a cat\nb.png,a 5" dog\n', "line 2 opens a quote"),
        ('file,text,notes\na.jpg,"a cat\nb.png,a dog', "line 2 opens a quote"),
        ("file,file,text\na.jpg,b.png,a cat", "line 2 has several values for the column file"),
    ],
)
def test_tabular_ambiguity_is_rejected_with_its_line(root, text, message):
    with pytest.raises(InputError, match=message):
        run_ingest(write_files(root, {"captions.csv": text}))


def test_tabular_caption_may_span_lines(root):
    tables, _ = run_ingest(write_files(root, {"captions.csv": 'file,text\na.jpg,"A cat,\nasleep, at last"\n'}))
    assert list_rows(tables, "captions") == [("train/a.jpg", "A cat,\nasleep, at last")]
