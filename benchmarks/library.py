"""Time `search` over a small and a large library, and compare its hits with the exact ones.

The libraries are made from real photos' stored regions. Each made photo mixes into a real one's
embeddings some of the difference between two others, and jitters its scores, so that the copies of
one photo spread over a phrase's ranking. Its file is a tiny JPEG of its own, 200 to a folder.

"ms" is the median CPU time of `search(folder, phrase)` with the model loaded and the files in the
system's cache. That includes listing and checking every file, and embedding the phrase. "found" is
the share of the exact ten best hits that it returns. Set XDG_CACHE_HOME to a scratch
folder, as 100,000 photos take 14 GB. A second run with the same --work reuses what the first made,
so its "peak_MB" is that of searching alone.
"""

import io
import json
import resource
import statistics
import time
from argparse import ArgumentParser
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import report
from PIL import Image
from tqdm import tqdm

from densecap_d2 import DenseCaptioner
from densecap_d2.everyday.retriever.siglip import embed_text
from densecap_d2.inference import search
from densecap_d2.inference.library.files import File
from densecap_d2.inference.library.store import Store
from densecap_d2.io.files import digest

PHRASES = {
    "names": "a man, a dog, a bus, an umbrella, a cup, a pizza, a chair, a bicycle, a laptop, "
    "a kite",
    "details": "a blue motorcycle, a man with a hat, a red shirt, a child skiing, a white plate, "
    "a woman holding a phone, a brown horse, a wooden table, a man without a hat, a yellow bus",
    "sentences": "two people are playing tennis on a sunny day, a man rides a wave on a surfboard, "
    "a family sits around a table eating dinner, a busy city street at night, "
    "a kitchen with a stove and a sink, a boy is doing a trick on a skateboard, "
    "a train pulls into a station, some animals graze in a green field, "
    "a crowd watches a baseball game, someone is cutting a birthday cake",
    "other words": "graffiti, a sunset, a wedding, breakfast, winter, a tattoo",
}
PER_FOLDER, SMALL, AT_ONCE = 200, 1000, 32
FIRST_COPIES, PURSUED = 16, 50
MIXED = 0.3  # The share of the two other photos' difference that is mixed in.
JITTER = 0.3  # The standard deviation of the noise on the scores' logits.


def made_photo(own: search.Candidates, real: list, rng: np.random.Generator) -> search.Candidates:
    plus, minus = (real[i] for i in rng.integers(len(real), size=2))
    made = dict(own)
    for field in sorted({"embedding", "detected"} & own.keys()):
        rows, one, other = (torch.from_numpy(photo[field]) for photo in (own, plus, minus))
        mixed, shift = rows.float(), one.float().mean(dim=0) - other.float().mean(dim=0)
        lengths = mixed.norm(dim=1, keepdim=True)
        mixed.add_(shift, alpha=MIXED)
        mixed *= lengths / mixed.norm(dim=1, keepdim=True)
        mixed = mixed if rows.is_floating_point() else mixed.round_().clamp_(-127, 127)
        made[field] = mixed.to(rows.dtype).numpy()
    if "content_logits" in own:
        noise = JITTER * rng.standard_normal(own["contents"].max() + 1, np.float32)[own["contents"]]
        made["content_logits"] = (own["content_logits"] + noise).astype(np.float16)
    odds = np.exp(JITTER * rng.standard_normal(len(own["scores"]), np.float32)) * own["scores"]
    made["scores"] = odds / (odds + 1 - own["scores"])
    return made


def path_of(number: int, work: Path) -> Path:
    part = "small" if number < SMALL else "rest"
    return work / "photos" / part / f"{number // PER_FOLDER:04}" / f"IMG_{number:06}.jpg"


def key_of(number: int) -> int:
    """Return the number by which the store knows a made photo, which is as long as a real one's."""
    return int(digest(number), 16) >> 1


def build(captioner: DenseCaptioner, real: list[search.Candidates], count: int, work: Path) -> None:
    """Write the files of `count` made photos, and store the photos."""
    model, rng, jpeg = captioner.model, np.random.default_rng(0), io.BytesIO()
    Image.new("RGB", (16, 16)).save(jpeg, "JPEG")
    for path in (path_of(number, work) for number in range(count)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jpeg.getvalue())
    with closing(Store(captioner.library.file)) as store:
        store._database.execute("PRAGMA cache_size = -500000")  # This only speeds up the filling.
        for first, own in enumerate(tqdm(real, "Making photos")):
            copies = iter(range(first, count, len(real)))
            with store.transaction():
                while numbers := list(islice(copies, AT_ONCE)):
                    made = [made_photo(own, real, rng) for _ in numbers]
                    sketches = model.shortlist.sketch(search.join(model, made))
                    for number, photo, sketch in zip(numbers, made, sketches, strict=True):
                        store.put(key_of(number), File.at(path_of(number, work)), photo, sketch)


@torch.no_grad()
def exact_hits(captioner: DenseCaptioner, phrases: list[str], count: int, originals: int) -> dict:
    """Return each phrase's ten best hits by full scoring, each as a photo's number and a score.

    The first copies of every real photo are scored, and then all copies of the PURSUED real photos
    that did best. "lowest_place" tells how far down among those any of the hits came from.
    """
    model = captioner.model
    bests = {phrase: np.zeros((-(-count // originals), originals)) for phrase in phrases}

    def score(store: Store, original: int, copies: slice, wanted: list[str]) -> None:
        numbers = iter(range(original, count, originals)[copies] if wanted else ())
        while some := list(islice(numbers, AT_ONCE)):
            chunk: Any = [store.get(key_of(number)) for number in some]
            joined, zeros = search.join(model, chunk), torch.zeros(len(some), device=model.device)
            for phrase in wanted:
                scores = model.retriever.score_hits(joined, phrase, 0)[0]
                best = zeros.scatter_reduce(0, joined.pictures, scores, "amax")
                bests[phrase].flat[some] = best.tolist()

    hits, lowest = {}, 0
    with closing(Store(captioner.library.file)) as store:
        for original in tqdm(range(originals), "Scoring the first copies"):
            score(store, original, slice(FIRST_COPIES), phrases)
        places = {p: (-best.max(axis=0)).argsort().argsort() for p, best in bests.items()}
        for original in tqdm(range(originals), "Scoring the rest"):
            wanted = [phrase for phrase in phrases if places[phrase][original] < PURSUED]
            score(store, original, slice(FIRST_COPIES, None), wanted)
        for phrase, best in bests.items():
            numbers = (-best.ravel()).argsort()[:20].tolist()
            leaders: Any = [(number, store.get(key_of(number))) for number in numbers]
            query = search.make_query(model, captioner.cfg, phrase, top_k=10)
            hits[phrase] = [(h.picture, h.score) for h in search.best_hits(model, query, leaders)]
            lowest = max([lowest, *(int(places[phrase][n % originals]) for n, _ in hits[phrase])])
    return {"hits": hits, "lowest_place": lowest + 1}


def measure(captioner: DenseCaptioner, phrases: list[str], exact: dict, work: Path) -> dict:
    times: dict[str, list[float]] = {"small": [], "large": []}
    found = {}
    for phrase in phrases:
        for size, folder in (("small", work / "photos/small"), ("large", work / "photos")):
            embed_text.cache_clear()
            start = time.process_time()
            hits = captioner.search(folder, phrase)
            times[size].append(1000 * (time.process_time() - start))
        given = [(int(Path(hit.file_name or "").stem[4:]), hit.scores[0]) for hit in hits]
        found[phrase] = [
            any(number == n and abs(score - s) < 1e-4 for n, s in given)
            for number, score in exact["hits"][phrase]
        ]
    ms = {size: round(statistics.median(values)) for size, values in times.items()}
    return {
        "ms": ms,
        "ratio": ms["large"] / ms["small"],
        "found": sum(map(sum, found.values())) / sum(map(len, found.values())),
        "missed": {phrase: hits.count(False) for phrase, hits in found.items() if not all(hits)},
    }


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path, help="folders of real photos")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the made files")
    parser.add_argument("--photos", type=int, default=100_000)
    parser.add_argument("--model")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    captioner, answers = DenseCaptioner.load(args.model), args.work / "exact.json"
    groups = {kind: phrases.split(", ") for kind, phrases in PHRASES.items()}
    captioner.index(args.sources, progress=True)
    with closing(Store(captioner.library.file)) as store:
        real: Any = [store.get(p) for p in sorted(captioner.library.survey(args.sources).photos)]
        real = [photo for photo in real if "tile_starts" not in photo]
        is_built = store.has(key_of(args.photos - 1))
    if not is_built:
        build(captioner, real, args.photos, args.work)
    if not (is_built and answers.exists()):
        phrases = [phrase for group in groups.values() for phrase in group]
        answers.write_text(json.dumps(exact_hits(captioner, phrases, args.photos, len(real))))
    exact = json.loads(answers.read_text())
    captioner.search(args.work / "photos", "a warm-up")
    results = {kind: measure(captioner, group, exact, args.work) for kind, group in groups.items()}
    sizes = {
        "lowest_place": exact["lowest_place"],
        "KB_a_photo": captioner.library.file.stat().st_size / (args.photos + len(real)) / 1000,
        "peak_MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }
    report({"photos": args.photos, **results, **sizes}, args.json)
