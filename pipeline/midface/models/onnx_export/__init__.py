"""Export a model as one ONNX file, from pixels to probabilities."""
