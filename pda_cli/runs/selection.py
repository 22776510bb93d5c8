"""Choosing among a run's evaluations: a pure function of its records."""

from collections.abc import Sequence

from pda_cli.errors import unknown
from pda_cli.runs.record import Evaluation

# rule: (the logged value, +1 if higher wins). Only the oracle reads target labels.
RULES = {
    "last": ("step", 1),
    "entropy": ("entropy", -1),
    "snd": ("snd", 1),
    "source": ("source_accuracy", 1),
    "dev": ("dev", -1),
    "oracle": ("accuracy", 1),
}


def rule_named(text: str) -> str:
    if (rule := text.strip().lower()) not in RULES:
        raise unknown("selection rule", text, RULES)
    return rule


def merit(evaluation: Evaluation, rule: str) -> float | None:
    """Higher wins. None if the run did not log what the rule needs."""
    key, sign = RULES[rule]
    return None if evaluation.get(key) is None else sign * evaluation[key]


def select(evaluations: Sequence[Evaluation], rule: str) -> Evaluation | None:
    """The rule's choice. A tie goes to the later evaluation."""
    key, sign = RULES[rule]
    usable = [evaluation for evaluation in reversed(evaluations) if evaluation.get(key) is not None]
    return max(usable, key=lambda evaluation: sign * evaluation[key], default=None)
