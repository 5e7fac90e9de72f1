"""A classifier from a CSV file with the columns text and label. Needs pandas and scikit-learn.

python examples/classify_csv.py examples/data/topics.csv --model demo

The rows of topics.csv are model-written and model-labelled. They illustrate, and are no benchmark.
"""

import argparse

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline

from elmo_fast.sklearn import ElmoVectorizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv")
    parser.add_argument("--model", required=True, help="demo, original, a folder, ...")
    arguments = parser.parse_args()

    table = pd.read_csv(arguments.csv, dtype=str, keep_default_na=False)  # "NA" is text too
    train, test = train_test_split(table, stratify=table["label"], random_state=0)
    pipeline = make_pipeline(ElmoVectorizer(arguments.model), LogisticRegression(max_iter=1000))
    search = GridSearchCV(pipeline, {"elmovectorizer__layers": ["average", "concat"]}, cv=3)
    search.fit(train["text"], train["label"])
    print(f"Chosen: {search.best_params_}")
    print(f"Accuracy on {len(test)} held-out rows: {search.score(test['text'], test['label']):.2f}")


if __name__ == "__main__":
    main()
