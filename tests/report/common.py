"""A report without a cluster, and a small input of each kind."""

import html
import re
import uuid
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer

import kmeans
from kmeans.reading.points import result_table
from kmeans.report import pages
from kmeans.report.cluster_summary import ClusterSummary
from kmeans.report.row_sample import RowSampler

MARKUP = """</title></td>"'><img src=x><script>document.title='ran'</script>{{7*7}}"""
TOPICS = [[f"{topic}{word}" for word in "abcdefghijkl"] for topic in "stuvwxyz"]
COLOURS = np.array([[250, 250, 245], [20, 20, 90], [200, 30, 30]], np.uint8)


def summary_of(source, k, n_blocks=3, **keywords):
    """As the command gathers it, from `n_blocks`. `k` may also be a model."""
    points, model = kmeans.read(source), k
    if isinstance(k, int):
        model = kmeans.fit(points, k, **{"init": "random", "max_iter": 50, "tol": 0, **keywords})
    rows, kept = points.values, points._kept
    if rows is None:
        rows = points.chunked.compute()
        kept = None if kept is None else pd.concat(read() for read in points.kept_readers())
    found = (np.asarray(each).reshape(-1, 1) for each in model.nearest(points, 1))
    table, sampler = result_table(kept, 0, *found), RowSampler.of(model, points)
    parts = np.array_split(np.arange(len(table)), n_blocks)
    samples = (sampler(rows[part], table.iloc[part]) for part in parts)
    return ClusterSummary(model, sampler, reduce(add, samples))


def page_of(source, k, **keywords):
    points = kmeans.read(source)
    return pages.fit_html(summary_of(points, k, **keywords), points)


def text_of(markup):
    return " ".join(html.unescape(re.sub("<style>[^<]*|<[^>]*>", " ", markup)).split())


def headings(page):
    return re.findall("<h2>([^<,]*)", page)


def lines(page):
    """By cluster, what its line says after its figures."""
    found = re.findall(r'id="cluster-(\d+)".*?<summary>(?:<span>.*?</span>){4}(.*)</summary>', page)
    return {int(cluster): text_of(line) for cluster, line in found}


def customers(n=600):
    """Those who spend little are mostly students, who joined later."""
    rng = np.random.default_rng(0)
    is_young = np.arange(n) % 3 == 0
    is_student = rng.random(n) < np.where(is_young, 0.87, 0.05)
    return pd.DataFrame(
        {
            "customer_id": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(n)],
            "country": "DE",
            "url": [f"https://shop.example/customers/{row}" for row in range(n)],
            "shop": rng.choice(["north", "south"], n),
            "segment": np.where(is_student, "student", rng.choice(["family", "VIP"], n)),
            "joined": pd.to_datetime(18_000 + rng.integers(0, 300, n) + 700 * is_young, unit="D"),
            "spend": rng.normal(np.where(is_young, 200, 2000), 50).round(2),
            "year": rng.integers(2015, 2021, n),
            "visits": rng.poisson(np.where(is_young, 30, 5)),
            "note": [f"Asked about order {row}, and wants an answer by mail" for row in range(n)],
        }
    )


def embeddings(k=30, d=32):
    rng, topics = np.random.default_rng(0), np.arange(20 * k) % k
    rows = rng.normal(size=(k, d))[topics] + rng.normal(0, 0.3, (len(topics), d))
    texts = [f"Story {i} of topic {topic} is told at some length" for i, topic in enumerate(topics)]
    return pd.DataFrame({"id": np.arange(len(rows)), "embedding": list(rows), "text": texts})


def documents(is_dense=False):
    """TF-IDF of eight topics of unlike sizes, in which "the" weighs most."""
    rng = np.random.default_rng(0)
    topics = np.repeat(range(8), [10, 10, 10, 10, 90, 90, 90, 90])
    notes = [" ".join([*rng.choice(TOPICS[topic], 12), *["the"] * 15]) for topic in topics]
    rows = (vectorizer := TfidfVectorizer()).fit_transform(notes)
    names = vectorizer.get_feature_names_out()
    return kmeans.read(rows.toarray() if is_dense else rows, feature_names=names)


def model_of_topics(points):
    start = np.array([np.isin(points.columns, words) for words in TOPICS], float)
    return kmeans.fit(points, len(TOPICS), init=start, metric="cosine")


def photo(folder, height=30, width=40):
    """Three stripes that slant."""
    stripes = np.add.outer(np.arange(height), 2 * np.arange(width)) * 3 // (height + 2 * width)
    Image.fromarray(COLOURS[stripes]).save(path := folder / "photo.png")
    return path
