"""Detect faces and their landmarks with RetinaFace."""
