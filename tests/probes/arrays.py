"""Build the labels and feature matrices that the probe tests use."""

import numpy as np

from midface.probes.matrix import StandardizedMatrix

NO_LABELS = np.zeros(0, np.int8)


def encode_labels(is_positive):
    return np.where(is_positive, 1, -1).astype(np.int8)


def create_single_block(features):
    return [(np.arange(len(features)), np.asarray(features, np.float32))]


def create_matrix(features, **options):
    return StandardizedMatrix(create_single_block(features), features.shape, **options)
