"""The names that the library gives to programs (tuner/layer/c/2_origins/origin.h)."""

KEY_PATTERN = "[0-9a-f]{16}"


def is_binary_key(key: str) -> bool:
    """The key of a binary is odd, and that of source is even."""
    return int(key, 16) % 2 == 1
