"""`streamtts check` and `streamtts pull`. Whisper is real, except where only the retries are in question."""

import re
import subprocess
import sys
import wave
from pathlib import Path

import pytest

from streamtts.cli import main
from tests.models.higgs.tiny import write_checkpoint
from tests.models.qwen3.tiny import write_checkpoint as write_qwen
from tests.models.test_registry import hub  # noqa: F401


def check(folder, *flags, prelude=""):
    program = f"{prelude}\nfrom streamtts.cli import main\nmain()"
    command = [sys.executable, "-c", program, "check", "-o", folder, *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "Traceback" not in result.stderr, result.stderr
    return result.returncode, result.stdout + (result.stderr if result.stderr.startswith("error:") else "")


@pytest.mark.slow
def test_nano_passes_and_its_audio_is_saved(tmp_path):
    status, report = check(tmp_path)
    assert (status, report.splitlines()[-1][:5]) == (0, "PASS:"), report
    for line in (r"versions .* torch 2", r"device +c", r"first audio \d+ ms", r"live turns +\d", r"batch +word error"):
        assert re.search(f"^{line}", report, re.MULTILINE)
    for line in (tmp_path / "texts.txt").read_text().splitlines():
        name, text = line.split("\t")
        with wave.open(str(tmp_path / name)) as file:
            assert 8 < len(text) / (file.getnframes() / file.getframerate()) < 30


@pytest.mark.slow
def test_a_random_checkpoint_fails_alone_in_a_batch_and_as_a_clone(tmp_path):
    flags = "--model", write_checkpoint(tmp_path / "model"), "--device=cpu", "--set=kernels=false", "--set=warmups=[]"
    status, report = check(tmp_path, *flags)
    verdict = report.splitlines()[-1]
    assert status == 1 and verdict.startswith("FAIL: ")
    assert re.findall(r"the (\w+) turns", verdict) == ["alone", "batch", "clone"]
    assert (tmp_path / "clone-1.wav").stat().st_size > 44


DEAF_TO_TOKENS = """
from streamtts.bench import trial
from streamtts.models.family import Family
def listen(rounds):
    assert all(take.pcm and take.outcome in ("stop", "length") for take in rounds.get("tokens", []))
    return {"tokens": "noise in the tokens turns"} if "tokens" in rounds else {}
trial.listen, Family.max_frames = listen, lambda *_: 20
"""


@pytest.mark.slow
def test_a_model_that_takes_live_text_is_fed_tokens_and_a_fault_there_names_its_key(tmp_path):
    flags = "--model", write_qwen(tmp_path / "model"), "--set=warmups=[]", "--set=word_times=estimated"
    status, report = check(tmp_path, *flags, prelude=DEAF_TO_TOKENS)
    assert (status, report.splitlines()[-1]) == (
        1,
        "FAIL: noise in the tokens turns. It passes with --set live_text=never",
    )
    assert len(list(tmp_path.glob("tokens-*.wav"))) == 6


SCRIPTED = """
import os
from streamtts.cli import check
def judge(config, folder):
    kernels, codec, fp8 = config.kernels, config.vocoder.dtype != "float32", config.engine.fp8
    return check.Verdict("noise" if {broken} else "", check._remedies(config, on_cpu=False))
check._judge = judge
"""
ALL = "--set engine.fp8=false --set vocoder.dtype=float32 --set kernels=false"


@pytest.mark.parametrize(
    ("broken", "verdict"),
    [
        ("fp8", "FAIL: noise. It passes with --set engine.fp8=false"),
        ("codec", "FAIL: noise. It passes with --set vocoder.dtype=float32"),
        ("kernels and os.abort()", "FAIL: the process crashed (Aborted). It passes with --set kernels=false"),
        ("codec or kernels", f"FAIL: noise. It passes with {ALL}"),
        ("True", f"FAIL: noise. Nor does it pass with {ALL}."),
        ("os.kill(os.getpid(), 9)", "FAIL: the process was killed, most likely for lack of memory."),
        ("open('/no/such/file')", "error: [Errno 2] No such file or directory: '/no/such/file'"),
    ],
)
def test_a_failure_names_the_setting_that_mends_it(tmp_path, broken, verdict):
    status, report = check(tmp_path, "--set=engine.fp8=true", prelude=SCRIPTED.format(broken=broken))
    assert (status, report.splitlines()[-1]) == (1, verdict)


def test_pull_downloads_a_model_without_loading_it_and_prints_its_folder(hub, capsys):  # noqa: F811
    repository, fetched = hub.folder, hub.fetched
    write_checkpoint(repository)
    (repository / "model.safetensors").write_bytes(b"weights that no loader could read")
    main(["pull", "--model", "maker/model"])
    folder = Path(capsys.readouterr().out.strip())
    assert {file.name for file in folder.iterdir()} == {file.name for file in fetched} >= {"model.safetensors"}
    with pytest.raises(SystemExit, match="1"):
        main(["pull", "--model", "maker/model/absent"])
    assert capsys.readouterr().err.startswith("error: maker/model/absent is not a folder")
