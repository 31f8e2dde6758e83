"""Decode, detect, align and run backbones. Arrays in, arrays out."""
