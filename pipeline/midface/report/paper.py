"""The paper's published results, and which of them apply to a dataset."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from midface.store.manifest import DatasetEntry

# Table 2: test accuracy in percent, on CelebA and on LFWA.
_ACCURACY = {
    "5_o_Clock_Shadow": (93.34, 76.90),
    "Arched_Eyebrows": (82.50, 83.37),
    "Attractive": (80.77, 81.47),
    "Bags_Under_Eyes": (82.24, 83.63),
    "Bald": (97.75, 91.33),
    "Bangs": (95.58, 90.93),
    "Big_Lips": (69.90, 78.50),
    "Big_Nose": (82.64, 83.53),
    "Black_Hair": (86.04, 90.90),
    "Blond_Hair": (94.89, 97.00),
    "Blurry": (96.15, 88.43),
    "Brown_Hair": (84.15, 77.53),
    "Bushy_Eyebrows": (91.89, 83.67),
    "Chubby": (94.87, 75.13),
    "Double_Chin": (96.19, 80.80),
    "Eyeglasses": (99.48, 91.50),
    "Goatee": (97.07, 83.23),
    "Gray_Hair": (97.77, 87.67),
    "Heavy_Makeup": (90.14, 95.27),
    "High_Cheekbones": (86.06, 88.17),
    "Male": (98.09, 93.93),
    "Mouth_Slightly_Open": (92.56, 82.13),
    "Mustache": (96.56, 94.33),
    "Narrow_Eyes": (86.92, 81.90),
    "No_Beard": (95.38, 80.17),
    "Oval_Face": (70.63, 77.17),
    "Pale_Skin": (96.69, 89.07),
    "Pointy_Nose": (76.17, 82.57),
    "Receding_Hairline": (92.14, 85.47),
    "Rosy_Cheeks": (94.29, 86.50),
    "Sideburns": (97.44, 82.37),
    "Smiling": (92.11, 91.80),
    "Straight_Hair": (80.00, 79.93),
    "Wavy_Hair": (77.35, 80.60),
    "Wearing_Earrings": (86.74, 93.67),
    "Wearing_Hat": (98.78, 90.80),
    "Wearing_Lipstick": (92.35, 95.30),
    "Wearing_Necklace": (85.78, 89.87),
    "Wearing_Necktie": (94.42, 82.50),
    "Young": (87.48, 86.47),
}
_LAYERS = ("C2", "C3", "C4", "C5", "C6", "F1", "F2")
_METHODS = ("The paper's baseline", "LNet+ANet", "The paper")


@dataclass(frozen=True)
class _Benchmark:
    name: str
    keyword: str  # Identifies the benchmark in a dataset's name or path.
    test_image_count: int
    method_accuracy: tuple[float, float, float]  # Table 3, in percent, for each of _METHODS.
    layer_accuracy: tuple[int, ...]  # Table 4, in percent, for each of _LAYERS.


# In the order of the columns of _ACCURACY.
_BENCHMARKS = (
    _Benchmark("CelebA", "celeb", 19_962, (83, 87, 89.8), (89, 90, 90, 90, 90, 87, 88)),
    _Benchmark("LFWA", "lfw", 6_880, (76, 84, 85.9), (83, 86, 86, 86, 85, 82, 81)),
)


@dataclass(frozen=True)
class PublishedResults:
    """The paper's test accuracies on one benchmark, as fractions from 0 to 1.

    Attributes:
        name: The benchmark's name.
        test_image_count: The size of the benchmark's test set.
        is_same_test_set: Whether the dataset names the benchmark and has that many test images.
        attributes: The accuracy of each attribute that the dataset has too, by the dataset's name
            for it.
        methods: The mean accuracy of each method.
        layers: The mean accuracy of each layer of the paper's network.
    """

    name: str
    test_image_count: int
    is_same_test_set: bool
    attributes: dict[str, float]
    methods: dict[str, float]
    layers: dict[str, float]

    @property
    def has_all_attributes(self) -> bool:
        """Whether the dataset has every attribute of the paper."""
        return len(self.attributes) == len(_ACCURACY)


def find_published_results(entry: DatasetEntry, description: str) -> list[PublishedResults]:
    """Find the published results to compare a dataset with.

    Args:
        entry: The dataset's entry in the manifest.
        description: The dataset's name and path.

    Returns:
        The results of the benchmarks that `description` names. If it names none, the results of
        both if the dataset has over half of their attributes, and otherwise none.
    """
    accuracy_by_key = {_normalize_name(name): values for name, values in _ACCURACY.items()}
    common_attributes = {
        name: accuracy_by_key[_normalize_name(name)]
        for name, choice in entry.attributes.items()
        if choice.kind == "binary" and _normalize_name(name) in accuracy_by_key
    }
    named_benchmarks = [
        benchmark for benchmark in _BENCHMARKS if benchmark.keyword in description.lower()
    ]
    has_majority = 2 * len(common_attributes) > len(_ACCURACY)
    if not common_attributes or not (named_benchmarks or has_majority):
        return []
    results = []
    for benchmark in named_benchmarks or _BENCHMARKS:
        column = _BENCHMARKS.index(benchmark)
        has_same_size = entry.images["test"] == benchmark.test_image_count
        results.append(
            PublishedResults(
                name=benchmark.name,
                test_image_count=benchmark.test_image_count,
                is_same_test_set=benchmark in named_benchmarks and has_same_size,
                attributes={name: row[column] / 100 for name, row in common_attributes.items()},
                methods=_convert_to_fractions(_METHODS, benchmark.method_accuracy),
                layers=_convert_to_fractions(_LAYERS, benchmark.layer_accuracy),
            )
        )
    return results


def _convert_to_fractions(names: Sequence[str], percentages: Sequence[float]) -> dict[str, float]:
    return {name: value / 100 for name, value in zip(names, percentages, strict=True)}


def _normalize_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
