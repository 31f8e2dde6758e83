"""Print a pretrained model's terms and test scores."""

import logging

from midface.api.progress import TerminalReporter
from midface.models.model import ModelCard

_logger = logging.getLogger(__name__)


def print_model_card(card: ModelCard | None) -> None:
    """Summarize `card`, if there is one, on standard error. `--verbose` adds each test score."""
    if card is None:
        return
    accuracies = {name: scores.accuracy or 0 for name, scores in card.test_scores.items()}
    worst, *_, best = sorted(accuracies, key=accuracies.__getitem__)
    reporter = TerminalReporter()
    reporter.print_note(f"{card.name}: {card.terms} {card.data}")
    reporter.print_note(
        f"Mean test accuracy {card.mean_test_accuracy:.1%}, from {accuracies[worst]:.1%} ({worst}) "
        f"to {accuracies[best]:.1%} ({best})."
    )
    for name, accuracy in accuracies.items():
        _logger.info("Test accuracy of %s: %.1f%%", name, 100 * accuracy)
