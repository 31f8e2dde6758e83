"""The names that an attribute cannot have."""

# The columns and partition keys that an attribute's column could collide with in a scan or join.
RESERVED_NAMES = frozenset(
    {"image_id", "status", "tags", "feature", "box", "landmarks", "score", "faces_seen"}
    | {"face_index", "embedding", "dataset", "split", "model", "backbone", "layer"}
)
