"""All layers from bilm-tf, as one batch from zero state."""

import json
import os
import sys
import tempfile

import numpy as np
import tensorflow as tf
from bilm import Batcher, BidirectionalLanguageModel


def all_layers(folder, sentences):
    options, weights = (os.path.join(folder, name) for name in ("options.json", "weights.hdf5"))
    with open(options) as file:
        width = json.load(file)["char_cnn"]["max_characters_per_token"]
    with tempfile.NamedTemporaryFile("w") as vocabulary:
        print("<S>", "</S>", "<UNK>", sep="\n", file=vocabulary, flush=True)
        ids = Batcher(vocabulary.name, width).batch_sentences(sentences)
    with tf.Graph().as_default(), tf.Session() as session:
        inputs = tf.placeholder("int32", (None, None, width))
        outputs = BidirectionalLanguageModel(options, weights)(inputs)["lm_embeddings"]
        session.run(tf.global_variables_initializer())
        padded = session.run(outputs, {inputs: ids})
    return np.concatenate([padded[row, :, : len(s)] for row, s in enumerate(sentences)], axis=1)


if __name__ == "__main__":
    request = json.load(sys.stdin)
    vectors = {name: all_layers(f, request["sentences"]) for name, f in request["folders"].items()}
    np.savez_compressed(sys.argv[1], **vectors)
