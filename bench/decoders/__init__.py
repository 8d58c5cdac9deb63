"""Llama-shaped decoders with seeded weights, beside ONNX Runtime and llama.cpp."""
