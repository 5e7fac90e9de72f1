"""Scripts that run unchanged on AllenNLP's classes and on ours. Each returns named arrays."""

import torch

_KNOWN = "@@PADDING@@ The old bank of the river gave way . raised its rates Yes a , no"
WORDS = _KNOWN.split()
# Batches that grow, shrink and grow again, with rows out of length order and an empty one.
CALLS = [
    [line.split() for line in batch]
    for batch in (
        ["Yes", "The old bank gave way ."],
        ["a a a", "", "The bank raised its rates", "no , no"],
        ["the river"],
        ["Ärzte in 東京 <S> 🙂", "See " + "x" * 47 + "éy", "Yes ."],
        ["of", "the old river", "a", "its", "Yes , a bank", "no"],
    )
]


def files(folder):
    return f"{folder}/options.json", f"{folder}/weights.hdf5"


def word_ids(batch):
    """A token that is not in `WORDS` gets an id beyond it."""
    ids = torch.zeros(len(batch), max(map(len, batch)), dtype=torch.long)
    for row, tokens in enumerate(batch):
        for place, token in enumerate(tokens):
            ids[row, place] = WORDS.index(token) if token in WORDS else len(WORDS)
    return ids


def ramp(like, scale=1.0):
    """Fixed values that differ from place to place."""
    return scale * torch.arange(1, like.numel() + 1).sin().reshape(like.shape)


def array(tensor):
    return tensor.detach().numpy().copy()  # AllenNLP overwrites its stored state


def move_trainable_head(module):
    with torch.no_grad():
        for number, (name, parameter) in enumerate(module.named_parameters()):
            if parameter.requires_grad and "_elmo_lstm." not in name:
                parameter.copy_(ramp(parameter, 0.2) + 0.1 * (number % 5))


def gradients(module):
    named = module.named_parameters()
    return {f"grad {name}": array(p.grad) for name, p in named if p.grad is not None}


def states(bilm, label):
    hidden, cell = bilm._elmo_lstm._states
    return {f"{label} hidden": array(hidden), f"{label} cell": array(cell)}


def elmo_calls(library, folder, arguments, leading_axes=False):
    """Outputs, masks and stored state after each call, then the gradients summed over all."""
    arguments = {"num_output_representations": 1, "dropout": 0.0, **arguments}
    elmo = library.Elmo(*files(folder), **arguments)
    move_trainable_head(elmo)
    results = {}
    for number, batch in enumerate(CALLS):
        inputs = [library.batch_to_ids(batch)]
        if "vocab_to_cache" in arguments:
            inputs.append(word_ids(batch))
        if leading_axes:
            inputs = [part.unflatten(0, (2 - len(batch) % 2, -1)) for part in inputs]
        output = elmo(*inputs)
        mixes = torch.stack(output["elmo_representations"])
        if mixes.requires_grad:
            (mixes * ramp(mixes)).sum().div(mixes.numel() ** 0.5).backward()
        results[f"{number} mixes"] = array(mixes)
        results[f"{number} mask"] = array(output["mask"])
        results |= states(elmo._elmo_lstm, number)
    return results | gradients(elmo)


def dropout_calls(library, folder):
    """The same seed drops the same values."""
    elmo = library.Elmo(*files(folder), 2, dropout=0.3)
    torch.manual_seed(0)
    outputs = [elmo(library.batch_to_ids(batch))["elmo_representations"] for batch in CALLS]
    return {str(number): array(torch.stack(mixes)) for number, mixes in enumerate(outputs)}


def token_embedder_calls(library, folder):
    embedder = library.ElmoTokenEmbedder(*files(folder), True, 0.0, projection_dim=5)
    move_trainable_head(embedder)
    results = {"dim": array(torch.tensor(embedder.get_output_dim()))}
    for number, batch in enumerate(CALLS[:2]):
        vectors = embedder(library.batch_to_ids(batch).unflatten(0, (2, -1)))
        (vectors * ramp(vectors)).sum().backward()
        results[str(number)] = array(vectors)
    return results | gradients(embedder)


def bilm_calls(library, folder):
    bilm = library._ElmoBiLm(*files(folder))
    outputs = [bilm(library.batch_to_ids(batch))["activations"] for batch in CALLS]
    return {str(number): array(torch.stack(layers, 1)) for number, layers in enumerate(outputs)}


def insides(library, folder):
    """What public code does to the parts."""
    elmo = library.Elmo(None, None, 1, module=library._ElmoBiLm(*files(folder))).eval()
    bilm, lstm = elmo._elmo_lstm, elmo._elmo_lstm._elmo_lstm
    ids = library.batch_to_ids(CALLS[3])
    results = {"ids": array(ids)}

    def call(label):
        results[label] = array(elmo(ids)["elmo_representations"][0])
        results.update(states(bilm, label))

    call("fresh")
    lstm.reset_states(torch.tensor([False, True, False]))
    call("one row reset")
    lstm._states = tuple(ramp(part, 0.5) for part in lstm._states)
    call("assigned")
    lstm.stateful = False
    call("stateless")
    lstm.stateful = True
    call("stateful again")
    lstm.reset_states()
    call("reset")

    tokens = bilm._token_embedder(ids)
    alone = library._ElmoCharacterEncoder(*files(folder))(ids)
    results |= {f"part {k}": array(v) for k, v in tokens.items()}
    results |= {f"alone {k}": array(v) for k, v in alone.items()}
    mask = tokens["mask"] & torch.tensor([[True], [False], [True]])
    results["lstm"] = array(lstm(tokens["token_embedding"], mask))
    results |= states(bilm, "lstm")
    inner = library.remove_sentence_boundaries(tokens["token_embedding"], mask)
    results["inner"], results["inner mask"] = map(array, inner)

    mapper = library.ELMoCharacterMapper({"<first>": 1})
    spelled = [mapper.convert_word_to_char_ids(w) for w in ("<first>", "</S>", "é\ud800", "")]
    spelled += [mapper.beginning_of_sentence_characters, mapper.end_of_sentence_characters]
    return results | {"spelled": array(torch.tensor(spelled))}


def parameters(library, folder):
    """In the order of the state dict, which must be that of `parameters()` too."""
    embedder = library.ElmoTokenEmbedder(*files(folder), projection_dim=3, vocab_to_cache=WORDS)
    move_trainable_head(embedder)
    assert list(embedder.state_dict()) == [name for name, _ in embedder.named_parameters()]
    return {name: array(tensor) for name, tensor in embedder.state_dict().items()}


def train_from(library, folder, checkpoint, saved):
    """Load a model and its optimizer strictly, if given; take some steps; save both."""
    elmo = library.Elmo(*files(folder), 2, True, True, 0.0, vocab_to_cache=WORDS)
    optimizer = torch.optim.SGD(elmo.parameters(), lr=0.05, momentum=0.9)
    if checkpoint:
        stored = torch.load(checkpoint)
        elmo.load_state_dict(stored["model"], strict=True)
        optimizer.load_state_dict(stored["optimizer"])
    results = {}
    for number, batch in enumerate(CALLS[:3]):
        mixes = torch.stack(elmo(library.batch_to_ids(batch))["elmo_representations"])
        optimizer.zero_grad()
        (mixes - ramp(mixes)).square().mean().backward()
        optimizer.step()
        results[str(number)] = array(mixes)
    torch.save({"model": elmo.state_dict(), "optimizer": optimizer.state_dict()}, saved)
    return results
