"""A classifier as one ONNX graph: its network, its scorer and its threshold."""
