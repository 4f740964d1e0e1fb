"""Launch files: a user's own kernels, described in TOML."""
