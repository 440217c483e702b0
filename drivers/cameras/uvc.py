"""A USB video camera, through FFmpeg's Video4Linux input."""

import errno
import time
from collections.abc import Iterator

import av
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from drivers.cameras import v4l2
from rtcore.config import CamerasConfig
from rtcore.errors import Fault
from rtcore.robot import Picture

# FFmpeg's `input_format` for each FourCC, in order of preference. MJPEG is first because
# uncompressed video saturates USB 2: 640x480 YUYV at 30 Hz is 147 Mbit/s.
INPUT_FORMATS = {
    b"MJPG": "mjpeg",
    b"JPEG": "mjpeg",
    b"YUYV": "yuyv422",
    b"UYVY": "uyvy422",
    b"NV12": "nv12",
    b"YU12": "yuv420p",
    b"RGB3": "rgb24",
    b"BGR3": "bgr24",
    b"GREY": "gray",
}
MAX_CONSECUTIVE_DAMAGED_FRAMES = 30


def read_frames(name: str, path: str, config: CamerasConfig) -> Iterator[Picture]:
    """Yield the undamaged frames. Raises `FileNotFoundError` if `path` does not exist."""
    with _open_stream(path, config) as container:
        stream, reformatter, damaged_count = container.streams.video[0], VideoReformatter(), 0
        # By default the decoder conceals errors, and returns a truncated JPEG as a frame.
        stream.codec_context.options = {"err_detect": "explode"}
        stream.codec_context.thread_count = 1
        for packet in container.demux(stream):
            try:
                frames = _decode_packet(packet, config)
            except (av.FFmpegError, ValueError) as error:
                if (damaged_count := damaged_count + 1) == MAX_CONSECUTIVE_DAMAGED_FRAMES:
                    message = f"{damaged_count} consecutive frames from {path} were damaged"
                    raise Fault(f"{message}: {error}") from error
                continue
            damaged_count = 0
            for frame in frames:
                pixels = reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
                yield Picture(name, _get_capture_time(frame), pixels.astype("u1", copy=False))


def list_cameras() -> dict[str, str]:
    """Map the most stable path of each connected camera to its model."""
    models = {}
    for node in v4l2.find_nodes():
        try:
            if (device := v4l2.query_device(node)).formats.keys() & INPUT_FORMATS:
                models[node] = device.model
        except OSError as error:
            models[node] = error.strerror or str(error)
    by_id, by_path = v4l2.find_links("by-id"), v4l2.find_links("by-path")
    # Cameras of one model without serial numbers compete for a single by-id link.
    ambiguous_models = {model for node, model in models.items() if node not in by_id}
    return {
        str(by_path.get(node, node) if model in ambiguous_models else by_id[node]): model
        for node, model in models.items()
    }


def _open_stream(path: str, config: CamerasConfig) -> InputContainer:
    options = {"video_size": f"{config.width}x{config.height}", "framerate": str(config.rate_hz)}
    if input_format := _select_input_format(path, config):
        options["input_format"] = input_format
    try:
        # `options=` would also reach the decoder, and override the size that the driver chose.
        return av.open(path, format="v4l2", container_options=options)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise Fault(
                f"the USB bus has no bandwidth left for {path}; connect it to another USB "
                "controller, or reduce cameras.width, cameras.height or cameras.rate_hz"
            ) from error
        raise


def _select_input_format(path: str, config: CamerasConfig) -> str | None:
    """Return the preferred format that has the configured size, or None to let FFmpeg choose."""
    formats = v4l2.query_device(path).formats
    if not formats:
        raise Fault(f"{path} has no video capture format; use the camera's video-index0 node")
    usable = [
        fourcc
        for fourcc, sizes in formats.items()
        if not sizes or any(size.contains_size(config.width, config.height) for size in sizes)
    ]
    if not usable:
        available = dict.fromkeys(str(size) for sizes in formats.values() for size in sizes)
        raise Fault(
            f"{path} does not support {config.width}x{config.height}; "
            f"set cameras.width and cameras.height to one of {', '.join(available)}"
        )
    return next((name for fourcc, name in INPUT_FORMATS.items() if fourcc in usable), None)


def _decode_packet(packet: av.Packet[av.VideoStream], config: CamerasConfig) -> list[av.VideoFrame]:
    if (
        not packet.size
    ):  # FFmpeg empties a short or flagged buffer; decoding it would end the stream
        raise ValueError("the USB transfer was incomplete")
    frames = packet.decode()
    for frame in frames:
        if (frame.width, frame.height) != (config.width, config.height):
            raise ValueError(
                f"the size is {frame.width}x{frame.height}; expected {config.width}x{config.height}"
            )
    return frames


def _get_capture_time(frame: av.VideoFrame) -> float:
    """Return the kernel's monotonic timestamp, or the current time if the frame has none.

    With uvcvideo's parameter `clock=realtime` a timestamp is wall time, which is far larger.
    """
    now_s = time.monotonic()
    return min(frame.time or now_s, now_s)
