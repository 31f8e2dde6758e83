"""Simulate test sets with known scores, and measure how often each interval contains them.

`python -m tests.probes.interval_coverage` prints the full grid. test_intervals.py runs part of it.
"""

import itertools
from collections import defaultdict

import numpy as np

from midface.probes.intervals import estimate_difference, get_estimate
from midface.probes.metric_intervals import Outcomes, compute_mean_metric, estimate_gain

POSITIVE_RATE = 0.2
ATTRIBUTE_COUNT = 4
# By name: the mean number of rows of a cluster, whether sizes follow Zipf's law, and the fraction
# of clusters that are all right or all wrong, which is also the correlation of a cluster's rows.
DESIGNS = {
    "independent": (1, False, 0.0),
    "weak clusters": (5, False, 0.2),
    "uniform clusters": (20, False, 1.0),
    "unequal clusters": (10, True, 0.5),
    "unequal weak clusters": (3, True, 0.1),
}


def create_outcomes(is_correct, is_positive=None, clusters=None, probabilities=None):
    is_correct = np.asarray(is_correct, bool)
    all_rows = np.ones_like(is_correct)
    is_positive = all_rows if is_positive is None else np.asarray(is_positive, bool)
    return Outcomes(
        clusters=np.arange(len(is_correct)) if clusters is None else clusters,
        is_scored=all_rows,
        is_positive=is_positive,
        is_correct=is_correct,
        probabilities=1.0 * (is_correct == is_positive) if probabilities is None else probabilities,
        has_face=all_rows,
        majority_guess=False,
    )


def simulate_estimates(rng, row_count, accuracy, design):
    """Return each score's estimate on one test set, and its true value."""
    mean_size, has_unequal_sizes, correlation = DESIGNS[design]
    cluster_count = max(row_count // mean_size, 1)
    clusters = np.arange(row_count) % cluster_count
    if has_unequal_sizes:
        frequencies = 1 / np.arange(1, cluster_count + 1)
        clusters = rng.choice(cluster_count, row_count, p=frequencies / frequencies.sum())
    is_uniform = (rng.random(cluster_count) < correlation)[clusters]

    def draw_rows(rate, shape=()):
        """A uniform cluster has one value, which all attributes share."""
        values = rng.random((*shape, row_count))
        return np.where(is_uniform, rng.random(cluster_count)[clusters], values) < rate

    is_positive = draw_rows(POSITIVE_RATE)
    attributes = [
        create_outcomes(is_correct, is_positive, clusters)
        for is_correct in draw_rows(accuracy, [ATTRIBUTE_COUNT])
    ]
    first = attributes[0]
    true_positive_rate = POSITIVE_RATE * accuracy
    f1 = 2 * true_positive_rate / (2 * true_positive_rate + (1 - accuracy))
    true_values = dict.fromkeys(["accuracy", "recall", "balanced_accuracy", "auc"], accuracy)
    true_values |= {"f1": f1, "calibration_error": 1 - accuracy}
    results = {
        metric: (get_estimate(first.compute_metric(metric)), value)
        for metric, value in true_values.items()
    }
    for metric in ("accuracy", "balanced_accuracy"):
        mean = get_estimate(compute_mean_metric(attributes, metric))
        results[f"mean {metric}"] = mean, accuracy
    # The baseline repeats the model's errors, and loses a tenth of its correct rows.
    is_kept = draw_rows(0.9, [ATTRIBUTE_COUNT])
    baselines = np.array([outcomes.is_correct for outcomes in attributes]) & is_kept
    results["gain"] = estimate_gain([first], baselines[:1]), accuracy / 10
    results["mean gain"] = estimate_gain(attributes, baselines), accuracy / 10
    subgroups = [first.select_rows(mask) for mask in (is_positive, ~is_positive)]
    accuracies = [subgroup.compute_metric("accuracy") for subgroup in subgroups]
    results["gap"] = estimate_difference(*accuracies), 0
    return results


def measure_coverage(row_count, accuracy, design, trial_count):
    """Return the fraction of trials in which each score's interval does not exclude the truth."""
    rng = np.random.default_rng(0)
    is_covered = defaultdict(list)
    for _ in range(trial_count):
        for name, (estimate, value) in simulate_estimates(rng, row_count, accuracy, design).items():
            if estimate:
                is_covered[name].append(estimate.low <= value <= estimate.high)
    # A score that is rarely defined has too few trials to measure.
    return {
        name: float(np.mean(hits))
        for name, hits in is_covered.items()
        if 4 * len(hits) >= trial_count
    }


def print_coverage():
    for design in DESIGNS:
        cells = defaultdict(list)
        for case in itertools.product((1, 3, 8, 60, 1000), (0.5, 0.8, 0.97, 1.0)):
            for name, coverage in measure_coverage(*case, design, trial_count=400).items():
                cells[name].append((coverage, case))
        for name, values in cells.items():
            minimum, case = min(values)
            mean = np.mean([coverage for coverage, _ in values])
            print(f"{design}, {name}: mean {mean:.1%}, minimum {minimum:.1%} at {case}", flush=True)


if __name__ == "__main__":
    print_coverage()
