"""Reads the config keys strictly, from a YAML file and from flags."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_origin

import msgspec
import yaml
from msgspec import inspect

from streamtts.config.pipeline import WARMUPS, Section
from streamtts.config.server import ApiKey, Config
from streamtts.link.errors import StartupError
from streamtts.textfile import CONFIG_ENCODINGS, read_text


class ConfigError(StartupError):
    """Names the key at fault. It never quotes a value, which could be an API key."""


def load_config(path: Path | None = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """Reads a YAML file, if given, and lays `overrides` over it. Their keys may be dotted."""
    keys: Any = {}
    if path is not None:
        try:
            keys = parse_yaml(read_text(path, CONFIG_ENCODINGS).replace("\xa0", " "))  # as pasted from a web page
        except ValueError as error:
            raise ConfigError(str(error)) from None
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None
        keys = {} if keys is None else keys
        if not isinstance(keys, dict):
            raise ConfigError(f"{path} must hold a mapping of config keys")
    for dotted, value in (overrides or {}).items():
        _override(keys, dotted.split("."), value)
    config: Config = _convert(keys, Config, "")
    for name in config.warmups:
        if name not in WARMUPS:
            raise ConfigError(f"unknown warm-up {name!r} in warmups; allowed: {', '.join(WARMUPS)}")
    _check_keys_differ(config.api_keys)
    return config


def _check_keys_differ(entries: tuple[str | ApiKey, ...]) -> None:
    """Otherwise the order of the list would decide what a key may do."""
    named = [entry for entry in entries if isinstance(entry, ApiKey)]
    for entry in named:
        if entry.key in entries or sum(entry.key == other.key or entry.name == other.name for other in named) > 1:
            raise ConfigError(f"the entry {entry.name!r} of api_keys shares its name or its key with another")


def parse_yaml(text: str) -> Any:
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        # A key that starts with * or ! reads as an alias or a tag, which PyYAML would quote.
        problem = re.sub(r" '.{2,}'$", "", error.problem or "")
        raise ConfigError(f"invalid YAML{line}: {problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"invalid YAML: {str(error).splitlines()[0]}") from None


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML alone would let the last of two equal keys win in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise ConfigError(f"duplicate key {key.value!r} on line {key.start_mark.line + 1}")
                seen.add(key.value)
                if not key.tag.endswith(":merge"):  # A pronunciation's key may be 911 or NO, and is still text.
                    key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def _override(keys: dict[str, Any], path: list[str], value: Any) -> None:
    name, *rest = path
    if rest:
        section = keys.get(name)
        keys[name] = dict(section) if isinstance(section, dict) else {}
        _override(keys[name], rest, value)
    else:
        keys[name] = value


def _convert(value: Any, kind: Any, key: str) -> Any:
    """Like msgspec.convert, but an error gives the dotted key and what is allowed there."""
    if isinstance(kind, type) and issubclass(kind, Section):
        value = {} if value is None else value  # a heading whose keys are all commented out
        prefix = f"{key}." if key else ""
        kinds = {field.name: field.type for field in msgspec.structs.fields(kind)}
        allowed = ", ".join(sorted(kinds))
        if not isinstance(value, dict):
            raise ConfigError(f"config key '{key}' must be a mapping; allowed in it: {allowed}")
        for name in value:
            if name not in kinds:
                raise ConfigError(f"unknown config key '{prefix}{name}'; allowed: {allowed}")
        return kind(**{name: _convert(item, kinds[name], prefix + name) for name, item in value.items()})
    try:
        return msgspec.convert({} if value is None and get_origin(kind) is dict else value, kind, strict=False)
    except msgspec.ValidationError:
        raise ConfigError(f"config key '{key}' must be {_describe(inspect.type_info(kind))}") from None


def _describe(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata(extra_json_schema={"description": str(description)}):
            return description
        case inspect.UnionType():
            return ", or ".join(map(_describe, kind.types))
        case inspect.LiteralType():
            return "one of " + ", ".join(map(str, kind.values))
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            low = f"from {kind.ge}" if kind.gt is None else f"above {kind.gt}"
            return f"{noun} {low} up to {kind.le}"
        case inspect.StrType():
            return "text"
        case inspect.VarTupleType():
            return f"a list, each item {_describe(kind.item_type)}"
        case inspect.DictType():
            return f"a mapping from {_describe(kind.key_type)} to {_describe(kind.value_type)}"
        case inspect.StructType():
            fields = (f"{f.name} ({'' if f.required else 'optional: '}{_describe(f.type)})" for f in kind.fields)
            return f"a mapping of {', '.join(fields)}"
        case inspect.BoolType():
            return "true or false"
    return "null"
