"""The runtimes: ONNX Runtime, torch and JAX, with their devices and batch widths."""
