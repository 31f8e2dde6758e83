"""Compare the crops and layers that `pretrained:celeba` could read, on the val split.

    python benchmarks/select_pretrained.py --data DIR --store runs/celeba-candidates

This runs jobs/celeba-pretrained.toml with every candidate layer. Each recipe is a blend of some of
those layers' probes, which is cross-validated on the val split. No test score is printed.
"""

import argparse
from statistics import fmean

from fit_pretrained import JOB_FILE, read_layer_probes

import midface
from midface.probes.fusion import fit_blend

FACE, HEAD = "celeba-face", "celeba-head"
CANDIDATES = {
    FACE: "dw_conv1 block0 block2 block4 block5 block8 block11 block14",
    HEAD: "dw_conv1 block0 block2 block4 block8 block11",
}
RECIPES = [
    {FACE: "block4 block5 block8 block11 block14"},
    {HEAD: "block4 block8 block11"},
    {FACE: "block4 block5 block8", HEAD: "block4 block8"},
    {FACE: "block4 block8 block11 block14", HEAD: "block4 block8 block11"},
    {FACE: "dw_conv1 block4 block8 block14", HEAD: "dw_conv1 block4 block8"},
    {FACE: CANDIDATES[FACE].replace(" block5", ""), HEAD: CANDIDATES[HEAD]},
]


def print_recipe(store: midface.Store, attributes: list[str], recipe: dict[str, str]) -> None:
    layers = [(backbone, layer) for backbone, names in recipe.items() for layer in names.split()]
    scores = []
    for attribute in attributes:
        paths = [read_layer_probes(store, layer, attribute) for layer in layers]
        scores.append(fit_blend([probe for path in paths for probe in path], "accuracy").val)
    print(
        f"{recipe}: {sum(len(path[0].weights) for path in paths):,} features, "
        f"accuracy {fmean(score.accuracy for score in scores):.2%}, "
        f"average precision {fmean(score.average_precision for score in scores):.2%}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--store", required=True)
    settings = midface.load_job(JOB_FILE, **vars(parser.parse_args())).model_dump()
    for backbone, names in CANDIDATES.items():
        settings["backbones"][backbone]["layers"] = names.split()
    manifest = midface.run(midface.Job.parse(settings))
    for recipe in RECIPES:
        print_recipe(
            midface.open(settings["store"]), [*manifest.datasets["celeba"].attributes], recipe
        )


if __name__ == "__main__":
    main()
