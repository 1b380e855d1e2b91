"""The flags that choose a config, for every command that loads a model."""

import argparse
import sys
from pathlib import Path
from typing import Any

from streamtts.config import Config, ConfigError, load_config, parse_yaml

# Flags named after a config key. `serve` alone adds the last four.
KEYS = ("model", "device", "backbone", "random_weights", "host", "port", "tls_cert", "tls_key")


def add_config_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="nano (the default), a Hugging Face id or a folder")
    parser.add_argument("--config", type=Path, metavar="FILE", help="a YAML file of config keys; flags override it")
    parser.add_argument(
        "--device",
        type=_devices,
        help="auto (the default), cpu, cuda[:N], npu[:N], all, or a list such as cuda:0,cuda:1",
    )
    parser.add_argument("--backbone", help="native (the default) or sglang")
    parser.add_argument(
        "--random-weights",
        action=argparse.BooleanOptionalAction,
        help="the model at its real size with nothing downloaded, for benchmarks",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="any config key, such as limits.turns=32; the value is YAML; may be repeated",
    )


def require_posix(what: str) -> None:
    if sys.platform == "win32":
        raise ValueError(f"{what} needs Linux or macOS: use WSL. `say --url` and `voices` run on Windows")


def _devices(text: str) -> str | list[str]:
    names = [name.strip() for name in text.strip("[]").split(",")]
    return names if len(names) > 1 else names[0]


def config_from(args: argparse.Namespace) -> Config:
    """The file, overridden by each `--set` in order, overridden by the named flags."""
    require_posix("running a model")
    overrides: dict[str, Any] = {}
    for assignment in args.set:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise ConfigError("--set takes KEY=VALUE, such as limits.turns=32")
        overrides.pop(key, None)
        try:
            overrides[key] = parse_yaml(value)
        except ConfigError as error:
            raise ConfigError(f"--set {key}: {error}") from None
    overrides |= {key: value for key, value in vars(args).items() if key in KEYS and value is not None}
    return load_config(args.config, overrides)
