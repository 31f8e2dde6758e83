"""The steps from an image file to sRGB pixels. `vision.decoding` combines them."""
