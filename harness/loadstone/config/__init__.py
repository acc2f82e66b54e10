"""From YAML, presets and flags to one checked config."""
