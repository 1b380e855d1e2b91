import argparse
import re
from pathlib import Path

import msgspec
import pytest

from streamtts.cli import serve
from streamtts.cli.flags import config_from
from streamtts.config import Config, ConfigError, load_config
from streamtts.config.pipeline import Section

ROOT = Path(__file__).parents[1]


@pytest.fixture
def read(tmp_path):
    def read(text, *flags, encoding="utf-8"):
        path = tmp_path / "config.yaml"
        path.write_bytes(text.encode(encoding))
        parser = argparse.ArgumentParser()
        serve.add_parser(parser.add_subparsers())
        return config_from(parser.parse_args(["serve", "--config", str(path), *flags]))

    return read


def test_a_key_that_looks_like_a_number_or_a_truth_value_is_text(read):
    config = read("pronunciations:\n  <<: {SQL: sequel}\n  911: nine eleven\n  NO: nitric oxide\n")
    assert config.pronunciations == {"SQL": "sequel", "911": "nine eleven", "NO": "nitric oxide"}


@pytest.mark.parametrize("name", ["nano", "higgs", "s2-pro", "voxcpm2", "qwen3-tts"])
def test_the_shipped_configs_load(name):
    assert name in load_config(ROOT / "configs" / f"{name}.yaml").model.lower()


@pytest.mark.parametrize("text", ["", "# nothing\n", "limits:\n  # turns: 4\n"])
def test_a_file_that_sets_nothing_gives_the_defaults(read, text):
    assert read(text) == Config()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_as_people_save_it(read, encoding):
    config = read("port: 9000\r\nvoice_aliases:\r\n  zoë: slow\r\n", encoding=encoding)
    assert (config.port, config.voice_aliases) == (9000, {"zoë": "slow"})


def test_quoted_numbers_empty_mappings_and_no_break_spaces_are_read_as_meant(read):
    config = read('port: "8001"\npronunciations:\nlimits:\n\xa0\xa0turns:\xa03\n')
    assert (config.port, config.pronunciations, config.limits.turns) == (8001, {}, 3)


def test_flags_override_the_file_and_keep_its_other_keys(read):
    config = read(
        "model: a\nport: 1\nrandom_weights: true\nlimits: {turns: 2, sockets: 3}",
        *("--port=4", "--no-random-weights", "--set=port=5", "--set=limits.turns=6", "--set=limits.turns=7"),
        *("--set=engine.fp8=true", "--set=warmups=[]", "--set=voice_aliases.alloy=slow", "--device=cuda:1"),
    )
    assert (config.model, config.port, config.random_weights, config.device) == ("a", 4, False, "cuda:1")
    assert (config.limits.turns, config.limits.sockets, config.engine.fp8) == (7, 3, True)
    assert (config.warmups, config.voice_aliases) == ((), {"alloy": "slow"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot: 1", "unknown config key 'prot'; allowed: .* port, "),
        ("engine: {batch: 1}", "unknown config key 'engine.batch'; allowed: .*max_batch"),
        ("1: 1", "unknown config key '1'"),
        ("port: 70000", "'port' must be a whole number from 0 up to 65535"),
        ("port: eighty", "'port' must be a whole number"),
        ("api_keys:", "'api_keys' must be a list"),
        ("compile_level: full", "'compile_level' must be one of none, partial"),
        ("engine: {lookahead: 2}", "'engine.lookahead' must be true or false"),
        ("engine: {max_batch: 0}", "'engine.max_batch' must be a whole number from 1 up to 1024, or null"),
        ("timeouts: {stall_s: .nan}", "'timeouts.stall_s' must be a number above 0"),
        ("timeouts: {stall_s: .inf}", "'timeouts.stall_s' must be a number above 0"),
        ("device: gpu", "'device' must be one of auto, all, cpu, cuda"),
        ("limits: 5", "'limits' must be a mapping; allowed in it: .*turns"),
        ("allowed_origins: [https://app.example/]", "'allowed_origins' must be a list"),
        ("api_keys: ['']", "'api_keys' must be a list"),
        ("api_keys: [{name: a b, key: k}]", r"text, or a mapping of name \(up to 64 letters.*manage \(optional"),
        ("api_keys: [{name: a, key: k}, {name: a, key: l}]", "'a' of api_keys shares its name or its key"),
        ("api_keys: [k, {name: a, key: k}]", "'a' of api_keys shares its name or its key"),
        ("warmups: [voice_chats]", "unknown warm-up 'voice_chats' in warmups; allowed: .*voice_chat"),
        ("port: 1\nport: 2", "duplicate key 'port' on line 2"),
        ("limits:\n  turns: 1\n  'turns': 2", "duplicate key 'turns' on line 3"),
        ("port: 1\n\tmodel: a", "invalid YAML on line 2"),
        ("model: !!python/name:os.system", "invalid YAML on line 1"),
        ("- port", "must hold a mapping"),
    ],
)
def test_a_mistake_is_named_with_what_is_allowed(read, text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


@pytest.mark.parametrize(
    "text", ["api_keys: hunter2", "api_keys: [hunter2", "api_keys: [*hunter2]", "api_keys: [!hunter2 ]"]
)
def test_an_error_does_not_quote_a_key(read, text):
    with pytest.raises(ConfigError) as error:
        read(text)
    assert "hunter2" not in str(error.value)


def test_a_missing_file_and_a_bad_flag_are_named(read, tmp_path):
    with pytest.raises(ConfigError, match=r"cannot read .*absent\.yaml: No such file"):
        load_config(tmp_path / "absent.yaml")
    with pytest.raises(ConfigError, match="KEY=VALUE"):
        read("", "--set", "port")
    with pytest.raises(ConfigError, match="'backbone' must be one of native, sglang"):
        read("", "--backbone", "vllm")


def dotted_keys(section, prefix=""):
    for field in msgspec.structs.fields(section):
        if isinstance(field.default, Section):
            yield from dotted_keys(field.type, f"{field.name}.")
        else:
            yield prefix + field.name


def test_the_manual_lists_exactly_the_keys_that_exist():
    listed = re.findall(r"^\| `([a-z][a-z0-9_.]*)` \|", (ROOT / "docs" / "configuration.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(dotted_keys(Config))
