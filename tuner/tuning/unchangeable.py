"""Whether reading a kernel shows that no search could change its launch, which then need not even be run."""

from tuner.model.device import Device
from tuner.tuning.safety import SizeSafety

_VOUCH = "(see `lwstune explain`, and --any-size)"
NO_SOURCE = "its source is missing, since the program loaded it ready built"
USES_GROUP = f"it looks at its group, so its size stays {_VOUCH}"


def why_unchangeable(safety: SizeSafety, device: Device) -> str | None:
    launch = safety.launch
    # No result rests on the batch modifier, so any kernel may be given one.
    if launch.is_vouched or device.batch_unit or not (kernel := safety.kernel(launch.macros)):
        return None
    if isinstance(launch.code, bytes) and not launch.units:
        return NO_SOURCE
    if kernel.verdict == "unknown":
        return f"it could not be read: {kernel.reason} {_VOUCH}"
    if kernel.verdict == "independent":
        return None
    may_be_rewritten = launch.rewrite and launch.baseline is not None and not kernel.depends_on_order
    return None if may_be_rewritten else USES_GROUP
