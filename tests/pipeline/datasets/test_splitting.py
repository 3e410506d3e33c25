"""The split that ovd makes, and what is kept out of training."""

import hashlib
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from ovd.pipeline.config import presets
from ovd.pipeline.datasets.tabulation import build_manifest
from tests.coco_dataset import read_dataset, run_ingest, write_files, write_images


def write_labels(root, paths):
    return write_files(root, {f"{path}.txt": "0 0.5 0.5 0.5 0.5" for path in paths} | {"classes.txt": "horse"})


def write_dataset(root, paths):
    return write_labels(write_images(root, *(f"{path}.jpg" for path in paths)), paths)


def get_splits(root, **settings):
    tables, _ = run_ingest(root, **settings)
    return [{row["image"].removesuffix(".jpg") for row in tables[f"{split}_images"]} for split in ("train", "val")]


def draw_scene(seed):
    pixels = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((64, 48), Image.Resampling.BICUBIC)


def name_roboflow_copy(stem, copy):
    return f"{stem}_jpg.rf.{hashlib.md5(f'{stem} {copy}'.encode()).hexdigest()}"


@pytest.mark.parametrize(
    "get_path",
    [
        lambda scene, index: name_roboflow_copy(f"shot{scene}", index),
        lambda scene, index: name_roboflow_copy(f"walk{scene}_mp4-{index}", 0),
        lambda scene, index: f"img{scene}" + ("", "_flip", "_aug_1", "_rot90")[index],
        lambda scene, index: f"aug_{index}_img{scene}",
        lambda scene, index: f"take{scene}/frame_{index:06}",
        lambda scene, index: f"video{scene}/img_{index}",
        lambda scene, index: f"{'abcdefghij'[scene]}_yard/{index}",
        lambda scene, index: f"cam{scene}_f{index}",
        lambda scene, index: f"shot{scene}.jpg_0_{index}",
        lambda scene, index: f"IMG_{scene}" + ("", "_hsv", " (1)", "_sharpened")[index],
        lambda scene, index: f"clip{scene}_{index}",
        lambda scene, index: f"{'abcdefghij'[scene]}_road_frame{index}",
        lambda scene, index: f"MOT17-{scene:02}/img1/{index:06}",
    ],
)
def test_split_keeps_images_with_related_names_together(tmp_path, get_path):
    scenes = [{get_path(scene, index) for index in range(4)} for scene in range(10)]
    train, val = get_splits(write_dataset(tmp_path, set().union(*scenes)))
    assert all(scene <= train or scene <= val for scene in scenes) and len(val) == 8


def test_split_keeps_near_duplicates_together(tmp_path):
    scenes = []
    for seed in range(15):
        image = draw_scene(seed)
        copies = [image, ImageOps.mirror(image), ImageEnhance.Brightness(image.resize((128, 96))).enhance(0.8)]
        scenes.append([hashlib.md5(f"{seed} {index}".encode()).hexdigest() for index in range(3)])
        for name, copy in zip(scenes[-1], copies, strict=True):
            copy.save(tmp_path / f"{name}.jpg")
    train, val = get_splits(write_labels(tmp_path, [name for scene in scenes for name in scene]))
    assert all(train.issuperset(scene) or val.issuperset(scene) for scene in scenes) and len(val) == 9


def test_split_of_one_video_takes_runs_of_frames_and_warns(tmp_path):
    write_dataset(tmp_path, [f"frame_{index}" for index in range(40)])
    val_frames = {int(path.removeprefix("frame_")) for path in get_splits(tmp_path)[1]}
    assert len(val_frames) == 8 and len({frame // 4 for frame in val_frames}) == 2
    assert "show one scene" in run_ingest(tmp_path)[1]["warnings"]


@settings(max_examples=15)
@given(st.integers(2, 60), st.sampled_from([0.1, 0.2, 0.5]), st.sampled_from(["IMG_{:04}", "horse/{:03}", "p{}"]))
def test_split_comes_near_val_share(tmp_path_factory, count, fraction, pattern):
    root = write_dataset(tmp_path_factory.mktemp("data"), [pattern.format(index) for index in range(count)])
    expected = fraction * count
    train, val = get_splits(root, val_share=fraction)
    assert train and val and abs(len(val) - expected) <= max(1, 0.1 * expected)
    assert abs(len(get_splits(root, val_share=fraction, split_seed=0)[1]) - expected) <= max(2, 0.35 * expected)


@pytest.mark.parametrize("split_by", ["content", "folder"])
def test_split_with_its_seed_moves_no_image_when_more_are_added(tmp_path, split_by):
    paths = [f"site{index // 2}/p{index}" for index in range(60)]
    config = presets.get_default_ingest(split_by=split_by)
    seed = build_manifest(read_dataset(write_dataset(tmp_path, paths[:40])), config).split.seed
    before = get_splits(tmp_path, split_by=split_by)
    after = get_splits(write_dataset(tmp_path, paths), split_by=split_by, split_seed=seed)
    assert before[0] < after[0] and before[1] <= after[1]
    train_directories, val_directories = ({path.partition("/")[0] for path in split} for split in after)
    assert split_by == "content" or train_directories.isdisjoint(val_directories)


def test_split_by_content_survives_renaming(tmp_path):
    before, _ = run_ingest(write_dataset(tmp_path, "abcdefghij"))
    for path in list(tmp_path.glob("?.*")):
        path.rename(path.with_stem(str(999 - ord(path.stem))))
    after, _ = run_ingest(tmp_path)
    assert {row["sha256"] for row in before["val_images"]} == {row["sha256"] for row in after["val_images"]}


def test_split_unlabeled_frames_of_validation_video_are_not_trained_on(tmp_path):
    write_dataset(tmp_path, [f"video{video}/frame_0" for video in range(5)])
    train, [val_path] = get_splits(write_images(tmp_path, *(f"video{video}/frame_1.jpg" for video in range(5))))
    assert len(train) == 8 and val_path.replace("_0", "_1") not in train


def test_split_declared_split_loses_proven_copies_and_names_likely_ones(tmp_path):
    val_paths = [f"valid/{name_roboflow_copy(stem, 0)}" for stem in "ab"]
    train_paths = [f"train/{name_roboflow_copy(stem, 1)}" for stem in "abc"]
    write_dataset(tmp_path, val_paths + train_paths)
    draw_scene(0).save(tmp_path / f"{val_paths[0]}.jpg")
    draw_scene(0).rotate(90, expand=True).save(tmp_path / f"{train_paths[0]}.jpg")
    shutil.copy(tmp_path / f"{val_paths[1]}.jpg", tmp_path / "again.jpg")
    assert get_splits(tmp_path) == [set(train_paths[1:]), set(val_paths)]
    assert f"leave them out with --exclude (1): {train_paths[1]}" in run_ingest(tmp_path)[1]["warnings"]


def test_split_takes_no_prefix_of_class_for_video(tmp_path):
    paths = {
        f"{prefix}_{index:03}": class_id for class_id, prefix in enumerate(["Cr", "In", "Pa"]) for index in range(10)
    }
    write_files(
        write_dataset(tmp_path, paths),
        {f"{path}.txt": f"{class_id} 0.5 0.5 0.5 0.5" for path, class_id in paths.items()},
    )
    tables, _ = run_ingest(write_files(tmp_path, {"classes.txt": "crazing\ninclusion\npatches"}))
    assert len({row["label"] for row in tables["train_boxes"]}) == 3


def test_split_far_from_val_share_is_reported(tmp_path):
    write_dataset(tmp_path, [f"video{video}/frame_{index}" for video in range(2) for index in range(15)])
    assert "form only 2 groups of related images, so 15 validate" in run_ingest(tmp_path)[1]["warnings"]


@pytest.mark.parametrize(
    "texts",
    [
        {"train.txt": "pics/a.jpg\npics/b.jpg", "val.txt": "pics/c.jpg\npics/d.jpg"},
        {"pics/horses_train.txt": "a.jpg\nb.jpg", "pics/horses_val.txt": "c.jpg\nd.jpg"},
        {"pics/train.csv": "a.jpg,a.txt\nb.jpg,b.txt", "pics/val.csv": "c.jpg,c.txt\nd.jpg,d.txt"},
        {"pics/data.yaml": "train: x.lst\nval: y.lst", "pics/x.lst": "a.jpg\nb.jpg", "pics/y.lst": "c.jpg\nd.jpg"},
    ],
)
def test_split_lists_declare_split(tmp_path, texts):
    write_dataset(tmp_path / "pics", "abcde")
    assert get_splits(write_files(tmp_path, texts)) == [{"pics/a", "pics/b"}, {"pics/c", "pics/d"}]
