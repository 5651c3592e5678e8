"""What this machine offers, without loading a model."""

from kvfork import _native
from kvfork.results import SystemInfo


def system_info() -> SystemInfo:
    """The version, and the code path, threads and devices that a model would get."""
    devices = _native.devices()
    return SystemInfo(
        version=_native.version(),
        isa=_native.default_isa(),
        supported_isas=_native.supported_isas(),
        threads=_native.default_threads(),
        devices=[device.name for device in devices if not device.problem],
        gpus={gpu.name: gpu.description for gpu in devices[1:] if gpu.description},
        unusable_devices={device.name: device.problem for device in devices if device.problem},
    )
