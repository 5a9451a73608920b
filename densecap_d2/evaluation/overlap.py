"""CIDEr, BLEU and ROUGE-L, which count the words that captions share with their references."""

from collections.abc import Sequence

from .meteor import tokenize

NAMES = ("CIDEr", "BLEU_1", "BLEU_2", "BLEU_3", "BLEU_4", "ROUGE_L")


def overlap_scores(cases: Sequence[tuple[str, Sequence[str]]], ptb: bool) -> dict[str, float]:
    """Compute each metric in `NAMES` over all the captions, on pycocoevalcap's own scale."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    ready = {text: tokens.lower() for text, tokens in tokenize(cases, ptb).items()}
    captions, references = {}, {}
    for number, (caption, phrases) in enumerate(cases):
        if worded := [ready[phrase] for phrase in phrases if ready[phrase]]:
            captions[number], references[number] = [ready[caption]], worded
    if not captions:
        return dict.fromkeys(NAMES, 0.0)
    cider, _ = Cider().compute_score(references, captions)
    bleu, _ = Bleu(4).compute_score(references, captions, verbose=0)
    rouge, _ = Rouge().compute_score(references, captions)
    return dict(zip(NAMES, map(float, [cider, *bleu, rouge]), strict=True))
