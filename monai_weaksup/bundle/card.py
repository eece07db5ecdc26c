"""What a trained bundle says of its origin: aggregates only, and nothing of a patient or a machine."""

from __future__ import annotations

import platform
from importlib.metadata import version
from typing import Any

from monai_weaksup.data import TrainingBatches
from monai_weaksup.engines.ranks import rank_count
from monai_weaksup.plan import Plan

_HEADING = "## This model"
_PACKAGES = ("monai_weaksup", "monai", "torch", "numpy")


def provenance(batches: TrainingBatches, device_type: str) -> dict[str, Any]:
    """Return the record of a training that has just ended, for the bundle's metadata."""
    return {
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}},
        "device": device_type,
        "ranks": rank_count(),
        "seed": batches.plan.schedule.seed,
        "steps": batches.plan.schedule.steps,
        "cases": len(batches.store),
        "full_masks": sum(case.is_full_mask for case in batches.store),
        "unannotated": len(batches.unannotated),
    }


def with_model_card(readme: str, plan: Plan, record: dict[str, Any]) -> str:
    """Return a bundle's README with a last section on its weights, in place of any earlier one."""
    facts = {
        "Input": plan.preprocessing.describe_normalisation(),
        "Channels": f"{len(plan.preprocessing.channels)} ({', '.join(plan.preprocessing.channel_names)})",
        "Output": ", ".join(f"{value} for {name}" for value, name in plan.classes.names_by_value.items()),
        "Spacing": " x ".join(f"{mm:g}" for mm in plan.preprocessing.spacing)
        + f" mm along {plan.preprocessing.axes}",
        "Network": plan.network.short_name,
        "Data": f"{record['cases']} scans, {record['full_masks']} of them with a full mask",
        "Scans without annotations": record["unannotated"],
        "Methods": ", ".join(plan.schedule.methods) or "none beside the objective",
        "Training": f"{record['steps']} steps from seed {record['seed']}, "
        f"on {record['ranks']} x {record['device']}",
        "Software": ", ".join(f"{name} {number}" for name, number in record["versions"].items()),
        "Accuracy": "Not recorded here. Score it on full masks from your own scanner before relying on it.",
    }
    lines = "".join(f"- **{topic}:** {fact}\n" for topic, fact in facts.items())
    return f"{readme.partition(_HEADING)[0].rstrip()}\n\n{_HEADING}\n\n{lines}"


def with_adaptation(readme: str, sentence: str) -> str:
    """Return a bundle's README with a last section that says how it was adapted to a site."""
    advice = "This copy was changed by `weaksup adapt`, without labels. Use it for that site's scans only."
    return f"{readme.rstrip()}\n\n## Adapted to a site\n\n{advice}\n\n{sentence}\n"
