"""The plan of a model, by its parts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NoReturn

from monai_weaksup.errors import InputError
from monai_weaksup.plan.label_space import LabelSpace
from monai_weaksup.plan.measured import Measured
from monai_weaksup.plan.network import NetworkSpec, unet_spec
from monai_weaksup.plan.preprocessing import Channel, Preprocessing
from monai_weaksup.plan.schedule import TrainingSchedule

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How scans are prepared, which network is trained on them for how long, and what that showed.

    A bundle stores it in its configs. It holds aggregates only, and nothing of one patient. The defaults
    describe a small example, with which an untrained template can be inspected.

    Attributes:
        classes: What the network's output channels mean.
        preprocessing: How a scan becomes its input.
        network: The network.
        schedule: How it is trained.
        measured: What training found out about its cases.
        volume_priors: The smallest and largest volume in mL of the classes for which the dataset file
            stated them, by name. Prediction flags volumes outside them.
        corrections: What `weaksup adapt` chose to do to every scan of its site, by name.
    """

    classes: LabelSpace = field(default_factory=LabelSpace)
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    network: NetworkSpec = field(default_factory=unet_spec)
    schedule: TrainingSchedule = field(default_factory=TrainingSchedule)
    measured: Measured = field(default_factory=Measured)
    volume_priors: Mapping[str, Sequence[float]] = field(default_factory=dict)
    corrections: Sequence[str] = ()

    @property
    def channel_endings(self) -> Sequence[str] | None:
        """How the names of a scan's files end, as `find_scans` takes it."""
        return self.preprocessing.channel_endings

    @property
    def ct_window(self) -> Sequence[float] | None:
        """The window of a scan's first channel, which is the one that pictures show. None unless it is CT."""
        return self.preprocessing.channels[0].window

    def build_network(self, **changes: Any) -> nn.Module:
        """Return the network for these image channels and classes, with random weights.

        `changes` replace some of its arguments, as `--network_def#dropout 0.1` does in the bundle CLI.
        """
        network = replace(self.network, arguments={**self.network.arguments, **changes})
        return network.build(len(self.preprocessing.channels), len(self.classes))

    def describes(self, network: nn.Module) -> bool:
        """Tell whether a network has the plan's layers, for any classes. An edited config's may not."""
        import torch

        if not isinstance(network, resolve_name(self.network.name)):
            return False
        with torch.random.fork_rng(devices=()):
            planned = self.network.build(
                len(self.preprocessing.channels), self.network.count_classes(network)
            )
        return repr(network) == repr(planned)

    def with_preprocessing(self, **changes: Any) -> Plan:
        """Return a copy in which these fields of `preprocessing` are replaced."""
        return replace(self, preprocessing=replace(self.preprocessing, **changes))

    def with_schedule(self, **changes: Any) -> Plan:
        """Return a copy in which these fields of `schedule` are replaced."""
        return replace(self, schedule=replace(self.schedule, **changes))


def read_plan(**stored: Any) -> Plan:
    """Return the plan that `dataclasses.asdict` turned into these values. Without any it is the example."""
    if not stored:
        return Plan()
    classes, preprocessing = stored["classes"], stored["preprocessing"]
    channels = [Channel(**channel) for channel in preprocessing["channels"]]
    parts: dict[str, Any] = {
        "classes": LabelSpace(tuple(classes["names"]), tuple(classes["values"])),
        "preprocessing": Preprocessing(**preprocessing | {"channels": channels}),
        "network": NetworkSpec(**stored["network"]),
        "schedule": TrainingSchedule(**stored["schedule"]),
        "measured": Measured(**stored["measured"]),
    }
    return Plan(**stored | parts)


def refuse_format_1(*arguments: object, **options: object) -> NoReturn:
    """Stand in for a name that only the configs of bundle format 1 call."""
    raise InputError(
        "This bundle's configs have an earlier format. Run `weaksup upgrade MODEL` on it once. "
        "In Python, import `Plan` from `monai_weaksup.plan`."
    )
