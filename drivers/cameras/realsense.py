"""The colour stream of a RealSense camera."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyrealsense2 as rs

from drivers.cameras.timestamps import WallTimeConverter
from rtcore.config import CamerasConfig
from rtcore.robot import Picture

FRAME_TIMEOUT_MS = 2000


def read_frames(name: str, serial: str, config: CamerasConfig) -> Iterator[Picture]:
    """Yield the frames. Raises `FileNotFoundError` if no camera has the number `serial`."""
    if serial not in list_cameras():  # `pipeline.start` would block for 15 s
        raise FileNotFoundError(serial)
    stream_config, pipeline, converter = rs.config(), rs.pipeline(), WallTimeConverter()
    stream_config.enable_device(serial)
    stream_config.enable_stream(
        rs.stream.color, config.width, config.height, rs.format.rgb8, config.rate_hz
    )
    try:
        pipeline.start(stream_config)
    except RuntimeError as error:
        mode = f"{config.width}x{config.height} at {config.rate_hz} Hz"
        raise RuntimeError(f"cannot start realsense:{serial} with {mode}: {error}") from error
    try:
        while True:
            frame = pipeline.wait_for_frames(FRAME_TIMEOUT_MS).get_color_frame()
            # The library converts the camera's clock to the host's wall time where it can.
            if frame.get_frame_timestamp_domain() == rs.timestamp_domain.hardware_clock:
                wall_time_ms = frame.get_frame_metadata(rs.frame_metadata_value.time_of_arrival)
            else:
                wall_time_ms = frame.get_timestamp()
            time_s = converter.convert_timestamp(wall_time_ms / 1e3)
            yield Picture(name, time_s, np.asarray(frame.get_data(), np.uint8))
    finally:
        pipeline.stop()


def list_cameras() -> dict[str, str]:
    """Map the serial number of each connected camera to its model."""
    devices, models = rs.context().query_devices(), {}
    for index in range(len(devices)):
        with suppress(RuntimeError):  # busy or in recovery mode, which must not hide the others
            device = devices[index]
            serial = device.get_info(rs.camera_info.serial_number)
            models[serial] = device.get_info(rs.camera_info.name)
    return models
