"""Reads a board's GPU clock and temperature, where it shows them. It writes to nothing."""

import re
from dataclasses import dataclass

from tuner.devices.remote.agent import BoardFiles

CLASSES = "/sys/class"
_GPU = re.compile("gpu|mali|bifrost|valhall|g3d|kgsl-3d", re.IGNORECASE)
_CHIP = re.compile("soc|cpu", re.IGNORECASE)
_UNNAMED = re.compile(r"^thermal-devfreq-\d+$")
"""Before Linux 5.13 the cooling device of a GPU, an NPU or the memory has only a number."""


@dataclass(frozen=True)
class GpuState:
    clock_mhz: int | None = None
    temperature_c: float | None = None
    is_throttled: bool = False

    def __str__(self) -> str:
        clock = [f"{self.clock_mhz} MHz"] * (self.clock_mhz is not None)
        return ", ".join(clock + ([] if self.temperature_c is None else [f"{self.temperature_c:.0f} C"]))


class Sensors:
    def __init__(self, files: BoardFiles) -> None:
        self._files = files
        self._highest_ceiling = 0
        clocks, thermal = files.listings([f"{CLASSES}/devfreq", f"{CLASSES}/thermal"])
        kinds = dict(
            zip(sorted(thermal), files.read_heads([f"{each}/type" for each in sorted(thermal)]), strict=True)
        )

        def of_kind(pattern: re.Pattern[str], prefix: str) -> list[str]:
            return [each for each, kind in kinds.items() if f"/{prefix}" in each and pattern.search(kind)]

        clock = next((each for each in sorted(clocks) if _GPU.search(each.rpartition("/")[2])), None)
        zone = next(iter(of_kind(_GPU, "thermal_zone") + of_kind(_CHIP, "thermal_zone")), None)
        self._limit_c = self._slows_at_c(zone) if zone else None
        coolers = of_kind(_GPU, "cooling_device") or self._fitting(of_kind(_UNNAMED, "cooling_device"), clock)
        self._paths = {f"cooling {each}": f"{each}/cur_state" for each in coolers}
        self._paths |= {"clock": f"{clock}/cur_freq", "ceiling": f"{clock}/max_freq"} if clock else {}
        self._paths |= {"temperature": f"{zone}/temp"} if zone else {}

    def read(self) -> GpuState:
        """A low clock alone means nothing: an idle GPU has one."""
        texts = zip(self._paths, self._files.read_heads(list(self._paths.values())), strict=True)
        values = {name: int(text) for name, text in texts if re.fullmatch(r"-?[0-9]{1,18}", text)}
        # A ceiling that the owner set is there from the start. One that falls is the board's doing.
        ceiling = values.get("ceiling", self._highest_ceiling)
        self._highest_ceiling = max(ceiling, self._highest_ceiling)
        temperature_c = _celsius(values["temperature"]) if "temperature" in values else None
        return GpuState(
            round(values["clock"] / 1e6) if "clock" in values else None,
            temperature_c,
            ceiling < self._highest_ceiling
            or any(value > 0 for name, value in values.items() if name.startswith("cooling"))
            or (temperature_c is not None and self._limit_c is not None and temperature_c >= self._limit_c),
        )

    def _fitting(self, coolers: list[str], clock: str | None) -> list[str]:
        """The GPU's has a state for each of its clocks. If none has, any of them may be the GPU's."""
        if len(coolers) < 2 or not clock:
            return coolers
        paths = [f"{clock}/available_frequencies", *(f"{each}/max_state" for each in coolers)]
        clocks, *highest_states = self._files.read_heads(paths)
        wanted = str(len(clocks.split()) - 1)
        return [
            each for each, state in zip(coolers, highest_states, strict=True) if state == wanted
        ] or coolers

    def _slows_at_c(self, zone: str) -> float | None:
        """The highest passive trip point. A lower one only wakes the governor."""
        trips = [
            path[:-4] for path in self._files.listings([zone])[0] if re.search(r"trip_point_\d+_type$", path)
        ]
        texts = self._files.read_heads([trip + field for trip in trips for field in ("type", "temp")])
        passive = (text for kind, text in zip(texts[::2], texts[1::2], strict=True) if kind == "passive")
        return max((_celsius(int(text)) for text in passive if text.isdecimal() and int(text)), default=None)


def _celsius(reading: int) -> float:
    """Some vendors' kernels give degrees, not thousandths."""
    return reading / 1000 if abs(reading) >= 1000 else reading
