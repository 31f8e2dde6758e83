"""The published checkpoints that midface downloads, each pinned by its SHA-256."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PublishedCheckpoint:
    """A checkpoint's name in the cache and in MIDFACE_WEIGHTS, its URL, hash and licence terms."""

    file_name: str
    url: str
    sha256: str
    terms: str


PUBLISHED_CHECKPOINTS = {
    "mobilefacenet": PublishedCheckpoint(
        "mobilefacenet_casia_068.ckpt",
        "https://raw.githubusercontent.com/Xiaoccer/MobileFaceNet_Pytorch/"
        "26bd8d262017e472a3c7f56d62929e2138a70aeb/model/best/068.ckpt",
        "e839247cdbdfc023fb7cadeaf53a4549d50c8fc24ad154c02e35920ea8910d99",
        "Non-commercial research only: trained on CASIA-WebFace, with no licence from its author.",
    ),
    "mobilenet0.25": PublishedCheckpoint(
        "mobilenet0.25_Final.pth",
        "https://github.com/xinntao/facexlib/releases/download/v0.1.0/"
        "detection_mobilenet0.25_Final.pth",
        "2979b33ffafda5d74b6948cd7a5b9a7a62f62b949cef24e95fd15d2883a65220",
        "MIT (biubug6/Pytorch_Retinaface). Trained on WIDER FACE, which has its own terms.",
    ),
    "resnet50": PublishedCheckpoint(
        "retinaface_resnet50_2020-07-20-f168fae3c.zip",
        "https://github.com/ternaus/retinaface/releases/download/0.01/"
        "retinaface_resnet50_2020-07-20-f168fae3c.zip",
        "f168fae3ce6d6d3af69dd712049bfe857d3bc1422f715ac8ddfdf552ed7070ef",
        "MIT (ternaus/retinaface). Trained on WIDER FACE, which has its own terms.",
    ),
}
