"""One word in two senses: its nearest neighbours at each layer, and a picture. Needs matplotlib.

python examples/word_senses.py --model demo --picture word_senses.png
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from elmo_fast import Encoder

WORD = "bank"
SENSES = {
    "money": [
        "She paid the check into the bank on Monday .",
        "The bank raised its interest rates again .",
        "He borrowed money from the bank to buy a house .",
        "Our bank charges a fee for every loan .",
        "The central bank will lend to small businesses .",
        "They keep their savings in a bank near the office .",
        "The president of the bank announced record profits .",
        "I opened an account at the bank last year .",
        "The government took over the bank when its debts grew .",
        "A large bank refused to give them credit .",
    ],
    "river": [
        "We sat on the bank of the river and fished .",
        "Tall reeds grow along the bank of the stream .",
        "The boat drifted slowly toward the far bank .",
        "He climbed up the muddy bank from the water .",
        "The flood washed away the bank below the bridge .",
        "Ducks were resting on the grassy bank by the pond .",
        "The village lies on the east bank of the Rhine .",
        "She swam across to the opposite bank and lay in the sun .",
        "Willows lean over the steep bank near the mill .",
        "A narrow path follows the river bank through the woods .",
    ],
}
SENTENCES = [sentence for group in SENSES.values() for sentence in group]
LABELS = np.array([sense for sense, group in SENSES.items() for _ in group])


def word_vectors(encoder: Encoder) -> np.ndarray:
    """(layers, sentences, dim): the word's vector in each sentence, of unit length."""
    results = zip(encoder.embed(SENTENCES), SENTENCES, strict=True)
    vectors = np.stack([layers[:, text.split().index(WORD)] for layers, text in results], axis=1)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def print_neighbours(vectors: np.ndarray) -> None:
    print(f'Layer 0 sees only the spelling, so every "{WORD}" has the same vector.')
    for layer in range(1, len(vectors)):
        cosines = vectors[layer] @ vectors[layer].T
        np.fill_diagonal(cosines, -np.inf)
        nearest = np.argsort(-cosines, axis=1)
        alike = (LABELS[nearest[:, 0]] == LABELS).sum()
        print(f"\nLayer {layer}: for {alike} of {len(LABELS)}, the nearest has the same sense.")
        for group in SENSES.values():
            query = SENTENCES.index(group[0])
            print(f"  {group[0]}")
            for other in nearest[query, :3]:
                print(f"    {cosines[query, other]:.2f}  {LABELS[other]:5}  {SENTENCES[other]}")


def draw(vectors: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(3.2 * len(vectors), 3.6), layout="constrained")
    panels = figure.subplots(1, len(vectors), sharex=True, sharey=True)
    for layer, panel in enumerate(panels):
        centred = vectors[layer] - vectors[layer].mean(axis=0)
        points = centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T
        for sense, marker in zip(SENSES, "ox", strict=True):
            panel.scatter(*points[sense == LABELS].T, marker=marker, label=sense, s=50)
        panel.set(title=f"Layer {layer}", xticks=[], yticks=[])
    panels[0].legend()
    figure.suptitle(f'"{WORD}" in {len(LABELS)} sentences, on its first two principal components')
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="demo, original, a folder, ...")
    parser.add_argument("--picture", type=Path, default="word_senses.png")
    arguments = parser.parse_args()
    vectors = word_vectors(Encoder(arguments.model))
    print_neighbours(vectors)
    draw(vectors, arguments.picture)
    print(f"\nThe picture is in {arguments.picture}.")


if __name__ == "__main__":
    main()
