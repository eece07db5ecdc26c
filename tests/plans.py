"""Plans for tests, from the few fields that each test cares about."""

from dataclasses import fields, replace

from monai_weaksup.plan import Channel, Plan
from monai_weaksup.plan.network import unet_spec
from monai_weaksup.plan.preprocessing import default_channel_names


def plan_with(plan=None, *, class_names=None, class_values=None, channels=None, window=None, **changes):
    """Return the example plan, or `plan`, with each keyword set in the part that has such a field."""
    plan = plan or Plan()
    if class_names:
        plan = replace(plan, classes=replace(plan.classes, names=tuple(class_names)))
        class_values = class_values or range(len(class_names))
    if class_values:
        plan = replace(plan, classes=replace(plan.classes, values=tuple(class_values)))
    if window:
        channels = [Channel(modality="ct", window=window)]
    if isinstance(channels, int):
        channels = [Channel(name) for name in default_channel_names(channels, changes.get("channel_endings"))]
    if channels:
        changes = {"channels": channels, "channel_order": (), "channel_endings": None} | changes
    if levels := {key: changes.pop(key) for key in ("kernel_sizes", "strides", "filters") if key in changes}:
        own = plan.network.arguments
        kept = {"kernel_sizes": own["kernel_size"], "strides": own["strides"], "filters": own["filters"]}
        plan = replace(plan, network=unet_spec(**kept | levels))
    for name in ("preprocessing", "schedule", "measured"):
        part = getattr(plan, name)
        own = {field.name: changes.pop(field.name) for field in fields(part) if field.name in changes}
        plan = replace(plan, **{name: replace(part, **own)})
    return replace(plan, **changes)
