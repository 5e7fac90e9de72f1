"""All layers from ELMoForManyLangs, as one batch from a fresh object, since it carries state."""

import json
import sys

import numpy as np
from elmoformanylangs import Embedder

ALL_LAYERS = -2

if __name__ == "__main__":
    request = json.load(sys.stdin)
    sentences, vectors = request["sentences"], {}
    for name, folder in request["folders"].items():
        embedder = Embedder(folder, batch_size=len(sentences))
        vectors[name] = np.concatenate(embedder.sents2elmo(sentences, ALL_LAYERS), axis=1)
    np.savez_compressed(sys.argv[1], **vectors)
