"""Running METEOR 1.5, and the Penn Treebank (PTB) tokeniser that the JIVC authors apply first."""

import tempfile
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from tqdm import tqdm

from ..errors import DenseCapError
from ..io.files import naming
from .java import find_jar, find_java, run_java

METEOR_JAR = "meteor/meteor-1.5.jar"
PARAPHRASES = "meteor/data/paraphrase-en.gz"
PTB_JAR = "tokenizer/stanford-corenlp-3.4.1.jar"
_PUNCTUATION = {"''", "'", "``", "`", ".", "?", "!", ",", ":", ";", "-", "--", "..."}


def check_meteor() -> None:
    """Raise now if scoring would fail later for want of Java or its programs."""
    find_java()
    for name in (METEOR_JAR, PARAPHRASES, PTB_JAR):
        find_jar(name)


def meteor_scores(cases: Sequence[tuple[str, Sequence[str]]], ptb: bool) -> list[float]:
    """Return each caption's METEOR against the best of its references.

    Args:
        cases: pairs of a caption and its references.
        ptb: whether to apply the Penn Treebank tokeniser first.
    """
    ready = tokenize(cases, ptb)
    pairs = [[(ready[caption], ready[r]) for r in references] for caption, references in cases]
    scores = _score_pairs(sorted({pair for group in pairs for pair in group if all(pair)}))
    return [max((scores.get(pair, 0.0) for pair in group), default=0.0) for group in pairs]


def tokenize(cases: Sequence[tuple[str, Sequence[str]]], ptb: bool) -> dict[str, str]:
    """Map each caption and reference to one normalised line, which is PTB-tokenised if `ptb`."""
    texts = {text for caption, references in cases for text in (caption, *references)}
    lines = {text: _one_line(text) for text in texts}
    if not ptb:
        return lines
    tokenized = ptb_tokenize(lines.values())
    return {text: tokenized[line] for text, line in lines.items()}


def ptb_tokenize(lines: Iterable[str]) -> dict[str, str]:
    """Map each line to its Penn Treebank tokens, in lower case and without most punctuation."""
    texts = sorted(set(lines) - {""})
    if not texts:
        return {"": ""}
    with tempfile.TemporaryDirectory() as folder:
        # The tokeniser looks past the end of a line: the tokens of "a b." depend on the next word,
        # and markup can span lines. A separator line after each text keeps the texts independent.
        file = _write(Path(folder, "texts"), (f"{text}\n<'\"" for text in texts))
        program = ["-cp", find_jar(PTB_JAR), "edu.stanford.nlp.process.PTBTokenizer"]
        options = ["-preserveLines", "-lowerCase"]
        with run_java(find_java(), [*program, *options, file], folder) as output:
            results = list(output)[::2]
    if len(results) != len(texts):  # Markup still joined some lines. Bisect to isolate that text.
        if len(texts) == 1:
            return {"": "", texts[0]: texts[0].lower()}
        return ptb_tokenize(texts[: len(texts) // 2]) | ptb_tokenize(texts[len(texts) // 2 :])
    kept = (" ".join(t for t in line.split(" ") if t not in _PUNCTUATION) for line in results)
    return {"": "", **dict(zip(texts, kept, strict=True))}


def _score_pairs(pairs: Sequence[tuple[str, str]]) -> dict[tuple[str, str], float]:
    """Run METEOR on the pairs through files, so that no caption can be read as a command."""
    if not pairs:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        captions = _write(Path(folder, "captions"), (caption for caption, _ in pairs))
        references = _write(Path(folder, "references"), (reference for _, reference in pairs))
        program = ["-Xmx2G", "-XX:+UseParallelGC", "-jar", find_jar(METEOR_JAR)]
        # Without -a, METEOR cannot find its paraphrase table if the jar's path has a space.
        options = ["-l", "en", "-norm", "-a", find_jar(PARAPHRASES)]
        with run_java(find_java(), [*program, captions, references, *options], folder) as lines:
            found = (float(line.split()[-1]) for line in lines if line.startswith("Segment "))
            scores = list(
                tqdm(found, "METEOR", len(pairs), unit=" pairs", leave=False, disable=None)
            )
    if len(scores) != len(pairs):
        raise DenseCapError(
            f"METEOR scored {len(scores)} of {len(pairs)} captions. Reinstall pycocoevalcap."
        )
    return dict(zip(pairs, scores, strict=True))


def _one_line(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return text if text.isprintable() else "".join(filter(str.isprintable, text)).strip()


def _write(file: Path, lines: Iterable[str]) -> str:
    with naming(file):
        file.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return file.name
