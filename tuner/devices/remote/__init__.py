"""Devices on a board or a phone, reached through the system's own `ssh` or `adb`."""
