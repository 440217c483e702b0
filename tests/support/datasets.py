"""LeRobot datasets as others write them, and a way to read ours that shares no code with it."""

import io
import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.support.scripted import OFFER

KEYS = [f"observation.images.cam_{name}" for name in OFFER.cameras]
EPISODES, FRAMES = 2, 40
SPEED = 0.6  # rad/s, of every arm joint
IS_ARM = np.array(["gripper" not in joint for joint in OFFER.joints])


def pose(episode, seconds):
    return np.where(IS_ARM, episode + SPEED * np.asarray(seconds)[..., None], 1.0)


def grey(episode, frame, camera):
    return 10 + 2 * (FRAMES * episode + frame) + 30 * camera


def write_foreign(
    folder, version="v3.0", pictures="libx264", fps=30, order=range(14), options=None
):
    """Version 3 has all episodes in one file. `pictures` is a codec, or an image format."""
    old, filmed, order = version < "v3", pictures.islower(), list(order)
    names = {"m": [OFFER.joints[j] for j in order]}
    vector = {"dtype": "float32", "shape": [len(order)], "names": names}
    camera = {"dtype": "video" if filmed else "image", "shape": [64, 64, 3], "names": None}
    file = "{episode_chunk:03d}/{episode_index:06d}" if old else "{chunk_index}/{file_index:03d}"
    info = {
        "codebase_version": version,
        "fps": fps,
        "data_path": f"data/{file}.parquet",
        "video_path": f"videos/{{video_key}}/{file}.mp4" if filmed else None,
        "features": {"observation.state": vector, "action": vector} | dict.fromkeys(KEYS, camera),
    }

    def path(name, **fields):
        (found := folder / name.format(**fields)).parent.mkdir(parents=True, exist_ok=True)
        return found

    path("meta/info.json").write_text(json.dumps(info), "utf-8-sig")
    for episodes in np.arange(EPISODES).reshape(-1, 1 if old else EPISODES).tolist():
        place = {
            "episode_chunk": 0,
            "episode_index": episodes[0],
            "chunk_index": 0,
            "file_index": 0,
        }
        frames = [(episode, frame) for episode in episodes for frame in range(FRAMES)]
        rows = [
            dict.fromkeys(["observation.state", "action"], pose(e, f / fps)[order].tolist())
            | {"timestamp": f / fps, "frame_index": f, "episode_index": e, "task_index": e}
            for e, f in frames
        ]
        for c, key in enumerate(KEYS):
            film = [np.full((64, 64, 3), grey(e, f, c), np.uint8) for e, f in frames]
            if filmed:
                _encode(
                    path(info["video_path"], video_key=key, **place), film, pictures, fps, options
                )
            for row, pixels in () if filmed else zip(rows, film, strict=True):
                Image.fromarray(pixels).save(data := io.BytesIO(), pictures)
                row[key] = {"bytes": data.getvalue(), "path": None}
        pq.write_table(pa.Table.from_pylist(rows), path(info["data_path"], **place))

    episodes = [{"episode_index": e, "length": FRAMES} for e in range(EPISODES)]
    if old:
        tasks = [{"task_index": e, "task": f"task {e}"} for e in range(EPISODES)]
        for name, lines in ("episodes", episodes), ("tasks", tasks):
            path(f"meta/{name}.jsonl").write_text("\r\n".join(map(json.dumps, lines)), "utf-8-sig")
        return folder
    for e, episode in enumerate(episodes):
        for kind in "data", *(f"videos/{key}" for key in KEYS):
            episode |= {f"{kind}/chunk_index": 0, f"{kind}/file_index": 0}
            episode[f"{kind}/from_timestamp"] = e * FRAMES / fps
    pq.write_table(pa.Table.from_pylist(episodes), path("meta/episodes/0/0.parquet"))
    tasks = {"task_index": [0, 1], "__index_level_0__": ["task 0", "task 1"]}
    pq.write_table(pa.table(tasks), path("meta/tasks.parquet"))
    return folder


def _encode(path, film, codec, fps, options):
    options = {"g": "8", "crf": "10"} | (options or {})
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, fps, options, width=64, height=64)
        for pixels in [*film, None]:
            frame = None if pixels is None else av.VideoFrame.from_ndarray(pixels, "rgb24")
            container.mux(stream.encode(frame))


def read_columns(folder, episode=0):
    table = pq.read_table(sorted(folder.glob("data/*/*.parquet"))[episode])
    return {key: np.array(values) for key, values in table.to_pydict().items()}


def read_film(folder, camera, episode=0):
    with av.open(
        sorted(p for p in folder.rglob("*.mp4") if camera in str(p.parent))[episode]
    ) as mp4:
        return np.array([frame.to_ndarray(format="rgb24") for frame in mp4.decode()])
