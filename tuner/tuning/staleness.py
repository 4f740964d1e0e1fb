"""Whether an entry still describes its launch."""

from tuner.model.device import Device
from tuner.model.launch import Launch
from tuner.model.sizes import Limits, format_size, is_legal
from tuner.table import Entry


def why_stale(entry: Entry, launch: Launch, device: Device) -> str | None:
    if entry.origin != "measured":
        return "it was imported, and has not been measured here"
    if (entry.kernel, entry.source_hash) != (launch.kernel, launch.source_hash):
        return "the source or the build options have changed"
    variant = launch.variant_with(entry.macros)
    if variant is None:
        return "its macro values are no longer among the choices"
    if entry.global_size != launch.variants[variant].global_size:
        return f"it was tuned for the global size {format_size(entry.global_size)}"
    # With no size given, a kernel that requires one has that as its baseline.
    required = launch.baseline is None and entry.baseline_lws == entry.lws
    if entry.baseline_lws != launch.baseline and not required:
        return f"it was tuned against the baseline {format_size(entry.baseline_lws)}"
    if entry.pad != launch.pad or (entry.lws and entry.local_bytes != launch.local_bytes_for(entry.lws)):
        return "the padding or the local memory has changed"
    if entry.setup_hash != launch.setup_hash:
        return "the arguments, the tolerance or the macro choices have changed"
    if entry.driver_version != device.driver_version:
        return f"it was tuned with driver {entry.driver_version}, and this is {device.driver_version}"
    return None


def needs_tuning(entry: Entry | None, launch: Launch, device: Device) -> bool:
    if entry is None or why_stale(entry, launch, device):
        return True
    # The kernel's own limits would take a build; `lwstune check` goes that far.
    limits = Limits(device.max_work_group_size, device.max_work_item_sizes, edges="pad")
    return not is_legal(entry.lws, launch.global_size, limits)
