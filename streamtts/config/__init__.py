"""The config keys, and their reading."""

from streamtts.config.reading import ConfigError, load_config, parse_yaml
from streamtts.config.server import ApiKey, Config, Limits, Timeouts

__all__ = ["ApiKey", "Config", "ConfigError", "Limits", "Timeouts", "load_config", "parse_yaml"]
