import gzip
import math
import os
import shutil
import subprocess
import tempfile

import pytest

from densecap_d2 import DenseCapError
from densecap_d2.evaluation import java, meteor
from densecap_d2.evaluation.meteor import check_meteor, meteor_scores, ptb_tokenize
from densecap_d2.evaluation.overlap import overlap_scores


def test_known_values_and_awkward_captions_under_a_decimal_comma_locale(monkeypatch):
    monkeypatch.setenv("_JAVA_OPTIONS", "")
    monkeypatch.setenv(
        "JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE -Dfile.encoding=latin1"
    )
    cases = [
        ("a red car", ["a red car"], 1.0),
        ("a red car", ["the car is red"], 0.3057),
        ("a red car", ["a dog", "the car is red", ""], 0.3057),
        ("a dog", ["a window on the building"], 0.0485),
        ("mans shirt", ["man 's shirt"], 0.1558),
        ("a <UNK>", ["the <UNK>"], 0.4665),
        ("", ["a dog"], 0.0),
        ("a dog", [" "], 0.0),
        ("a\nred\r\ncar\u2028\x00", ["a red car"], 1.0),
        ("a ||| b", ["a ||| b"], 1.0),
        ("café 犬", ["café 犬"], 1.0),
        ("犬", ["猫"], 0.0),
        ("the dogs", ["the dog"], 0.7),
    ]
    scores = meteor_scores([case[:2] for case in cases], ptb=False)
    assert scores == pytest.approx([case[2] for case in cases], abs=1e-4)


def test_ptb_tokens_do_not_depend_on_the_neighbouring_texts():
    expected = {
        "A man's (red) T-shirt.": "a man 's -lrb- red -rrb- t-shirt",
        "a <unk>": "a <unk>",
        "...": "",
        "": "",
        "Café": "café",
    }
    awkward = ['<a b="', '"> c', "<!-- x", "y -->", "plan b.", "the no.", "5 apples", "<a", "b>"]
    together = ptb_tokenize([*expected, *awkward])
    assert {text: together[text] for text in expected} == expected
    assert together["plan b."] == ptb_tokenize(["plan b."])["plan b."]
    assert "<" in together["<a"] and "c" in together['"> c']


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)

    monkeypatch.setattr(java.sys, "prefix", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    return install


def test_missing_or_broken_java_is_reported(fake_java):
    with pytest.raises(DenseCapError, match="needs Java"):
        check_meteor()
    fake_java("echo no runtime >&2; exit 3")
    with pytest.raises(DenseCapError, match=r"status 3 \(no runtime\)"):
        check_meteor()


def test_a_silent_java_is_stopped(fake_java, monkeypatch):
    fake_java("exec /bin/sleep 60")
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1]
    )
    monkeypatch.setattr(java, "TIMEOUT", 0.2)
    with pytest.raises(DenseCapError, match="was stopped"):
        meteor_scores([("a", ["b"])], ptb=False)
    with pytest.raises(ProcessLookupError):
        os.kill(started[0].pid, 0)


def test_java_runs_from_and_in_folders_with_a_space_and_an_accent(tmp_path, monkeypatch):
    folder = tmp_path / "mes données"
    for name in (meteor.METEOR_JAR, meteor.PTB_JAR, meteor.PARAPHRASES):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".jar"):  # Java would follow a link.
            shutil.copy(java.find_jar(name), folder / name)
    # A table of one paraphrase loads at once, and shows that it was the one found.
    (folder / meteor.PARAPHRASES).write_bytes(gzip.compress(b"0.5\na zorp\nthe dog\n"))
    monkeypatch.setattr(meteor, "find_jar", folder.joinpath)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("LC_ALL", "C")
    exact, paraphrased = meteor_scores([("A café.", ["a café"]), ("a zorp", ["the dog"])], ptb=True)
    assert exact == 1 and paraphrased == pytest.approx(0.6)


def test_cider_bleu_and_rouge_of_cases_worked_by_hand():
    cases = [("A red car.", ["a red car"]), ("one tall tree", ["one tall old oak", "..."])]
    scores = overlap_scores(cases, ptb=True)
    brevity, precision, recall = math.exp(1 - 7 / 6), 2 / 3, 2 / 4
    assert scores["BLEU_1"] == pytest.approx(brevity * 5 / 6)
    assert scores["BLEU_2"] == pytest.approx(brevity * math.sqrt(5 / 6 * 3 / 4))
    second = 2.44 * precision * recall / (recall + 1.44 * precision)
    assert scores["ROUGE_L"] == pytest.approx((1 + second) / 2)
    # Cosines of 1- to 4-grams, of which three words have none, with a penalty for the length.
    second = (2 / math.sqrt(12) + 1 / math.sqrt(6)) * math.exp(-1 / 72)
    assert scores["CIDEr"] == pytest.approx(10 * (3 + second) / 4 / 2)
    assert set(overlap_scores([("", ["a dog"])], ptb=False).values()) == {0}
    assert set(overlap_scores([], ptb=False).values()) == {0}
