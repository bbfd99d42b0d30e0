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
    assert rows(result)[:, :2].tolist() == [[frame, id] for frame in range(3, 21) for id in (1, 2)]
    assert rows(result)[-1] == pytest.approx([20, 2, 340, 50, 40, 90, 1, -1, -1, -1], abs=0.2)
    assert result.stdout.startswith("3,1,")
    pytest.importorskip("matplotlib")
    assert not run("track det.txt -o tracks.txt --draw tracks.png").stdout
    assert Path("tracks.txt").read_text() == result.stdout
    assert Path("tracks.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "lines",
    [
        walkers()[::-1],
        walkers(tail=""),
        [line.replace(",", " ") for line in walkers()],
        ["Frame,ID,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n", *walkers()],
    ],
)
def test_other_spellings_give_the_same_tracks(run, lines):
    assert run("track", "".join(lines)).stdout == run("track", "".join(walkers())).stdout


@pytest.mark.parametrize(
    ("frames", "ids"),
    [
        (range(5, 100, 5), 2),
        ([*range(1, 10), *range(15, 25)], 2),
        ([*range(1, 10), *range(10**9, 10**9 + 5)], 4),
    ],
)
def test_frames_without_lines(run, frames, ids):
    assert len(set(rows(run("track", "".join(walkers(frames))))[:, 1])) == ids


def test_values_after_the_tenth_are_an_appearance_vector(run, rng):
    looks = rng.normal(size=(2, 16))
    lines = [
        f"{frame},-1,{500 * who + 2000 * (frame > 50)},50,40,90,1,-1,-1,-1,"
        + f"{','.join(map(str, rng.normal(look, 0.1)))}\n"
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
        ("frame,x1,y1,x2,y2\n1,0,0,4,9\n", "no column 'left'"),
    ],
)
def test_faults_are_named(run, text, message):
    run("track", text, fails=message)
