"""An ONNX file as an MLServer runtime. This runs in MLServer's own environment."""

from typing import Any

import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Onnx(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(self.settings.parameters.uri, options)
        self._names = [output.name for output in self._session.get_outputs()]
        return True

    async def predict(self, payload: Any) -> Any:
        arrays = self._session.run(None, {"x": NumpyCodec.decode_input(payload.inputs[0])})
        outputs = [
            NumpyCodec.encode_output(*pair) for pair in zip(self._names, arrays, strict=True)
        ]
        return InferenceResponse(model_name=self.name, outputs=outputs)
