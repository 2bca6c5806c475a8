"""Runs an ONNX model on Qualcomm's NPU, the HTP. On x86, Qualcomm's library emulates it."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import partial
from typing import Any

from qinspect.engines.base import RunOptions
from qinspect.engines.devices.base import DeviceEngine, DeviceSession, diverted_output
from qinspect.engines.devices.providers import ProviderSession
from qinspect.engines.onnxruntime.session import loaded
from qinspect.errors import RunError, cannot_run, importing_extra

_EMULATED_CHIP = {"soc_model": "43"}
"""QNN_SOC_MODEL_SM8550 in QnnTypes.h. The emulator's default chip fails on transformers, and on 16-bit convolutions."""
_CAUSES = {
    r"Failed to finalize QNN graph.*Code: (\d+)": (
        r"it accepted each layer, but its compiler failed on the whole graph (error \1), and does not say where; "
        "quantize the model with onnxruntime's get_qnn_qdq_config, or try smaller inputs"
    ),
    r"Node '(.*?)(?:_token_\d+)?' OpType:(\w+) with domain:com.ms.internal.nhwc": (
        r"it claimed the \2 layer '\1' and then refused it; it needs the QDQ form, with types that it supports"
    ),
}
"""Plain words for the errors whose own text misleads: the first speaks of memory, and the second of a bug."""


class QnnEngine(DeviceEngine):
    formats = ("onnx",)

    def open(self, keys: Collection[str], options: RunOptions) -> DeviceSession:
        with importing_extra(self.graph.path, "the device qnn-htp", "qnn"):
            import onnxruntime
            import onnxruntime_qnn as qnn
        with diverted_output():
            if qnn.EP_NAME not in onnxruntime.get_available_providers():
                onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
            devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.EP_NAME]
        if not devices:
            raise cannot_run(self.graph.path, "it finds neither an NPU nor its emulator here", "QNN")
        emulated = all(each.device.type != onnxruntime.OrtHardwareDeviceType.NPU for each in devices)
        runtime = f"onnxruntime-qnn {qnn.__version__}, {'emulated Snapdragon 8 Gen 2' if emulated else 'HTP'}"
        backend = {"backend_path": qnn.get_qnn_htp_path(), **(_EMULATED_CHIP if emulated else {})}
        load = partial(self._load, devices, backend)
        return ProviderSession(self.graph, keys, options, qnn.EP_NAME, runtime, load)

    def _load(self, devices: list[Any], backend: dict[str, str], model: bytes, settings: Any) -> Any:
        settings.add_provider_for_devices(devices, backend)
        try:
            return loaded(self.graph, model, settings, providers=())
        except RunError as error:
            for pattern, cause in _CAUSES.items():
                if found := re.search(pattern, str(error)):
                    raise cannot_run(self.graph.path, found.expand(cause), "QNN") from None
            raise
