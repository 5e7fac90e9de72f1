"""What AllenNLP is asked, to compare with the reference and with `Encoder`."""

import torch


@torch.no_grad()
def all_layers(library, folder, sentences, warm_up=()):
    """(layers, tokens, dim) for each sentence, all from the state that `warm_up` leaves."""
    bilm = library._ElmoBiLm(f"{folder}/options.json", f"{folder}/weights.hdf5")
    for sentence in warm_up:
        bilm(library.batch_to_ids([sentence]))
    if warm_up:
        lstm = bilm._elmo_lstm
        lstm._states = tuple(part.repeat(1, len(sentences), 1) for part in lstm._states)
    layers = torch.stack(bilm(library.batch_to_ids(sentences))["activations"], dim=1)
    return {str(row): layers[row, :, 1 : 1 + len(s)].numpy() for row, s in enumerate(sentences)}
