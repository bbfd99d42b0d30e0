import io
from pathlib import Path

import numpy as np
import pytest


def walkers(frames=range(1, 21), tail=",0.9,-1,-1,-1"):
    return [f"{frame},-1,{left + 2 * frame},50,40,90{tail}\n" for frame in frames for left in (0, 300)]


def rows(result):
    return np.loadtxt(io.StringIO(result.stdout), delimiter=",", ndmin=2)


def test_tracks_are_written_in_the_same_format_and_drawn(run):
    Path("det.txt").write_text("".join(walkers()))
    result = run("track det.txt")
    assert rows(result)[:, :2].tolist() == [[frame, id] for frame in range(2, 21) for id in (1, 2)]
    assert rows(result)[-1] == pytest.approx([20, 2, 340, 50, 40, 90, 0.9, -1, -1, -1], abs=0.2)
    assert result.stdout.startswith("2,1,")
    pytest.importorskip("matplotlib")
    assert not run("track det.txt -o tracks.txt --draw tracks.png").stdout
    assert Path("tracks.txt").read_text() == result.stdout
    assert Path("tracks.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "lines",
    [
        walkers()[::-1],
        walkers(tail=",0.9"),
        [line.replace(",", " ") for line in walkers()],
        ["Frame,ID,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n", *walkers()],
    ],
)
def test_other_spellings_give_the_same_tracks(run, lines):
    assert run("track", "".join(lines)).stdout == run("track", "".join(walkers())).stdout


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("frame,x1,y1,x2,y2,confidence", "{frame},{left},50,{right},140,0.9"),
        ("Score,x_min,x_max,y_min,y_max,Frame ID", "0.9,{left},{right},50,140,{frame}"),
        ("frame,x0,y0,x1,y1,conf", "{frame},{left},50,{right},140,0.9"),
        ("frame,x_center,y_center,width,height,conf", "{frame},{middle},95,40,90,0.9"),
        ("frame,bbox_x,bbox_y,bbox_w,bbox_h,score,note", "{frame},{left},50,40,90,0.9,dusk"),
    ],
)
def test_a_header_says_how_boxes_are_given(run, header, line):
    places = [(frame, left + 2 * frame) for frame in range(1, 21) for left in (0, 300)]
    lines = [line.format(frame=frame, left=x, middle=x + 20, right=x + 40) for frame, x in places]
    assert run("track", "\n".join([header, *lines])).stdout == run("track", "".join(walkers())).stdout


def test_a_file_without_scores_gives_a_score_of_one(run):
    assert set(rows(run("track", "".join(walkers(tail=""))))[:, 6]) == {1}


@pytest.mark.parametrize("names", [("2", "0"), ("car", "bus")])
@pytest.mark.parametrize(("header", "option"), [("frame,id,x,y,w,h,conf,class\n", ""), ("", "--class 8")])
def test_classes_are_kept_apart_and_written(run, names, header, option):
    lines = [f"{frame},-1,{2 * frame},50,40,90,0.9,{names[frame > 10]}\n" for frame in range(1, 21)]
    found = [line.split(",") for line in run(f"track {option}", header + "".join(lines)).stdout.splitlines()]
    assert {(row[1], row[7]) for row in found} == {("1", names[0]), ("2", names[1])}


@pytest.mark.parametrize(("usual", "odd"), [("2", "NA"), ("car", "null"), ("Fire truck", "fire_truck")])
def test_a_missing_or_respelt_class_starts_no_track(run, usual, odd):
    lines = [f"{frame},0,0,40,90,{odd if frame == 5 else usual}\n" for frame in range(1, 9)]
    found = run("track", "frame,x1,y1,x2,y2,class\n" + "".join(lines)).stdout.splitlines()
    assert {tuple(line.split(",")[1:8:6]) for line in found} == {("1", usual)}


def test_the_picture_does_not_replace_the_tracks(run):
    run("track -o out.svg --draw out.svg", "".join(walkers()), fails="would replace the tracks")


@pytest.mark.parametrize(
    ("frames", "ids"),
    [
        (range(5, 100, 5), 2),
        (np.cumsum([7, 8, 9] * 5), 2),
        ([*range(1, 10), *range(15, 25)], 2),
        ([*range(1, 10), *range(10**9, 10**9 + 5)], 4),
    ],
)
def test_frames_without_lines(run, frames, ids):
    assert len(set(rows(run("track", "".join(walkers(frames))))[:, 1])) == ids


@pytest.mark.parametrize("blank", ["", "nan"])
def test_values_after_the_tenth_are_an_appearance_vector(run, rng, blank):
    looks = rng.normal(size=(2, 16))
    lines = [
        f"{frame},-1,{500 * who + 2000 * (frame > 50)},50,40,90,1,-1,-1,-1,"
        + f"{','.join([blank] * 16 if frame % 10 == 5 else map(str, rng.normal(look, 0.1)))}\n"
        for frame in [*range(1, 11), *range(100, 110)]
        for who, look in enumerate(looks)
    ]
    assert rows(run("track", "".join(lines)))[-2:, :2].tolist() == [[109, 1], [109, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,-1,0,0,4,9\n2,-1,0,0,-4,9\n", "line 2, column '5': -4 is below zero"),
        ("1,-1,0,0,4,9\n1.5,-1,0,0,4,9\n", "1.5 is no frame number"),
        ("1,2,3\n", "expected frame, id, left"),
        ("frame,x1,y1,x2\n1,0,0,4\n", "no columns of a box"),
        ("time,x1,y1,x2,y2\n1,0,0,4,9\n", "no column 'frame'"),
        ("frame,x1,y1,x2,y2\n1,8,0,4,9\n", "line 2, column 'x2': 4 is below 'x1'"),
        (
            "1,-1,0,0,4,9,1,-1,-1,-1,3,4\n2,-1,0,0,4,9,1,-1,-1,-1,3,\n",
            "line 2, column '12': the cell is empty",
        ),
    ],
)
def test_faults_are_named(run, text, message):
    run("track", text, fails=message)
