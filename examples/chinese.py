"""Chinese from raw text to vectors, with a model that is trained on the spot. Needs jieba.

python examples/chinese.py examples/data/chinese.txt chinese-model

The corpus has a sentence on each line. chinese.txt is model-written, and only shows the steps: a
useful model needs millions of words and thousands of steps.
"""

import argparse
import subprocess
import sys

from elmo_fast import Encoder

TEXT = "今天天气很好。我们去银行取钱\uff0c然后在河边散步。"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("folder", help="for the model")
    parser.add_argument("--steps", default="20")
    arguments = parser.parse_args()

    # The model remembers its tokenizer, and so splits the text to embed as it split the corpus.
    train = ["train", arguments.corpus, arguments.folder, "--tokenizer", "jieba"]
    settings = ["--steps", arguments.steps, "--batch-size", "8"]
    subprocess.run([sys.executable, "-m", "elmo_fast", *train, *settings], check=True)

    document = Encoder(arguments.folder).embed_text(TEXT, layers="average")
    for first, end in document.sentences:
        print(" ".join(document.tokens[first:end]))
    start = TEXT.index("银行")
    print("All tokens:", document.vectors.shape)
    print("银行:", document.span(start, start + 2)[:4], "...")


if __name__ == "__main__":
    main()
