"""The settings, the config model, and the loader of the TOML file."""
