"""`ElmoVectorizer`."""

import os
import pickle

import numpy as np
import pytest

pytest.importorskip("pandas")
pytest.importorskip("sklearn")

import pandas as pd
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from benchmarks.seeded import seeded_model
from elmo_fast import Encoder, ModelError
from elmo_fast import sklearn as adapter
from elmo_fast.sklearn import ElmoVectorizer, _shared_encoder
from tests.support.compare import assert_close
from tests.support.models import ODD, TINY, write_folder

TEXTS = [f"{word} {word} number {n}" for n in range(6) for word in ("river", "money")]
LABELS = [text.split()[0] for text in TEXTS]
GRID = {
    "elmovectorizer__layers": ["top", "concat"],
    "elmovectorizer__tokenizer": [None, "chars"],
}


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({}, {}),
        ({"tokenizer": "chars", "warm_up": ["ab c"]}, {"layers": "top", "pooling": "max"}),
        ({"compute_type": "int8"}, {"layer_weights": [1, 2, 3], "normalize_embeddings": True}),
        ({"sentence_markers": False}, {"layers": [0, 2]}),
    ],
)
def test_it_gives_what_encode_gives(tiny_folder, settings, arguments):
    expected = Encoder(tiny_folder, **settings).encode(TEXTS, **arguments).reshape(len(TEXTS), -1)
    vectorizer = clone(ElmoVectorizer(tiny_folder, **settings, **arguments)).fit(TEXTS)
    stored = pickle.dumps(vectorizer)
    assert len(stored) < 1000
    assert_close(pickle.loads(stored).transform(TEXTS), expected, "exact")
    assert vectorizer.transform([]).shape == (0, len(vectorizer.get_feature_names_out()))


@pytest.mark.parametrize(
    "check",
    [
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_set_params",
    ],
)
def test_scikit_learns_own_checks(tiny_folder, check):
    getattr(estimator_checks, check)("ElmoVectorizer", ElmoVectorizer(tiny_folder))


@pytest.mark.parametrize("column", ["text", ["text"]])
def test_in_a_column_transformer(tiny_folder, column):
    table = pd.DataFrame({"text": TEXTS, "n": 1.0}, index=range(100, 112))
    both = make_column_transformer((ElmoVectorizer(tiny_folder), column), remainder="passthrough")
    features = both.set_output(transform="pandas").fit_transform(table)
    assert features.index.equals(table.index)
    assert features.columns[0] == "elmovectorizer__elmo0"
    assert_close(features.to_numpy()[:, :-1], Encoder(tiny_folder).encode(TEXTS), "exact")


def test_a_grid_search_loads_the_model_once(tiny_folder, monkeypatch):
    loads, load = [], adapter.load_model
    monkeypatch.setattr(adapter, "load_model", lambda model: loads.append(model) or load(model))
    _shared_encoder.cache_clear()
    pipeline = make_pipeline(ElmoVectorizer(tiny_folder), RidgeClassifier())
    search = GridSearchCV(pipeline, GRID, cv=2, error_score="raise").fit(TEXTS, LABELS)
    assert search.predict(["money money number 9"]) == ["money"]
    assert loads == [tiny_folder]


@pytest.mark.slow
def test_each_worker_of_a_grid_search_loads_the_model_once(tiny_folder):
    def scores(pipeline, texts, labels):
        from elmo_fast.sklearn import _shared_encoder

        accuracy = pipeline.score(texts, labels)
        return {"right": accuracy, "pid": os.getpid(), "loads": _shared_encoder.cache_info().misses}

    pipeline = make_pipeline(ElmoVectorizer(tiny_folder), RidgeClassifier())
    search = GridSearchCV(pipeline, GRID, cv=2, scoring=scores, refit=False, error_score="raise")
    alone = search.fit(TEXTS, LABELS).cv_results_
    shared = search.set_params(n_jobs=2).fit(TEXTS, LABELS).cv_results_
    assert os.getpid() not in shared["split0_test_pid"]
    assert shared["mean_test_loads"].tolist() == [1] * 4
    assert shared["mean_test_right"].tolist() == alone["mean_test_right"].tolist()


def test_a_model_that_changed_on_disk_is_loaded_again(tmp_path):
    for config in TINY, ODD:
        write_folder(seeded_model(config), tmp_path)
        assert ElmoVectorizer(tmp_path).transform(["a"]).shape == (1, config.dim)


def test_a_fitted_pipeline_refuses_another_model_in_its_folder(tmp_path):
    write_folder(seeded_model(TINY), tmp_path / "first")
    pipeline = make_pipeline(ElmoVectorizer(tmp_path / "first"), RidgeClassifier())
    stored = pickle.dumps(pipeline.fit(TEXTS, LABELS))
    (tmp_path / "first").rename(tmp_path / "moved")
    write_folder(seeded_model(TINY, seed=1), tmp_path / "first")
    opened = pickle.loads(stored)
    with pytest.raises(ModelError, match="not the model that this vectorizer was fitted on"):
        opened.predict(TEXTS)
    opened.set_params(elmovectorizer__model=tmp_path / "moved")
    assert opened.predict(TEXTS).tolist() == LABELS
    assert pipeline.fit(TEXTS, LABELS).predict(TEXTS).tolist() == LABELS


def test_raw_prose_is_split_unless_a_tokenizer_is_stated(tiny_folder):
    expected = Encoder(tiny_folder).encode([["A", "film", "."], ["A", "film."]])
    vectorizers = [ElmoVectorizer(tiny_folder, tokenizer=name) for name in (None, "whitespace")]
    assert_close(
        [each.transform(["A film."])[0] for each in vectorizers], list(expected), "float32"
    )


def test_mistakes_are_named(tiny_folder):
    with pytest.raises(ValueError, match="pooling is 'cls'"):
        ElmoVectorizer(tiny_folder, pooling="cls").fit(TEXTS)
    with pytest.raises(ValueError, match="one string"):
        ElmoVectorizer(tiny_folder).transform("a b")
    with pytest.raises(TypeError, match="sentence 1 is float"):
        ElmoVectorizer(tiny_folder, tokenizer="chars").transform(["a", np.nan])
    with pytest.raises(TypeError, match="a name, a path or a URL"):
        ElmoVectorizer(Encoder(tiny_folder)).fit(TEXTS)
    with pytest.raises(ValueError, match="jieba"):
        ElmoVectorizer(tiny_folder).transform(["今天天气真好"])
