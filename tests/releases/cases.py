"""What each release is asked to store, and how each thing is used afterwards.

This runs under the releases as well as under today's code, so it uses only public names. A case
is never changed once a release has stored it. New ones are listed under the first release that
can store them.
"""

import io
import json
from contextlib import redirect_stderr
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import torch

import elmo_fast
from elmo_fast import Elmo, ElmoEmbedder, ElmoTokenEmbedder, Encoder, ScalarMix, batch_to_ids, cli
from elmo_fast.compat import ELMoCharacterMapper, _ElmoBiLm, _ElmoCharacterEncoder
from elmo_fast.ray import Embedder
from tests.releases.inputs import PROSE, SPLIT

FILES = "model/options.json", "model/weights.hdf5"
TOKENS = [["The", "bank", "raised", "its", "rates", "."], ["Ärzte", "東京", "<S>"], ["x" * 60]]
TEXTS = ["The bank raised its rates .", "", ["New York", "is"], "今天 天气 好"]


def up_to(version, table):
    """The cases of `table` that this release could store."""
    releases = [first for first in table if _numbers(first) <= _numbers(version)]
    return {name: case for first in releases for name, case in table[first].items()}


def _numbers(version):
    return [int(part) for part in version.split(".")]


def run_command(line):
    """Runs `elmo-fast LINE` in this process, and returns its messages."""
    messages = io.StringIO()
    with (
        open("split.txt", encoding="utf-8") as text,
        patch("sys.stdin", text),
        # Muon rounds to bfloat16, which magnifies a gradient's last bit a thousand times. Even one
        # release would differ that much from itself, on another instruction set.
        patch("torch.Tensor.bfloat16", torch.Tensor.clone if "train" in line else _BFLOAT16),
        redirect_stderr(messages),
    ):
        status = cli.main(line.split())
    assert status == 0, messages.getvalue()
    return messages.getvalue()


_BFLOAT16 = torch.Tensor.bfloat16


def plain(value):
    """A result as data that holds no class of the package, and no tensor."""
    if isinstance(value, torch.Tensor):
        return "tensor", value.requires_grad, value.detach().numpy().copy()
    if isinstance(value, np.ndarray):
        return [plain(item) for item in value] if value.dtype == object else value.copy()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    assert isinstance(value, str | int | None), value
    return value


# Models, each with the command that writes it.

MODELS = {
    "0.1.0": {
        "bytes.safetensors": "convert model bytes.safetensors",
        "dictionaries": "convert many_langs dictionaries --format safetensors",
        "pair": "convert model pair --format bilm-tf",
    },
    "0.2.0": {
        "with_softmax.safetensors": "convert trained with_softmax.safetensors",
        "with_softmax": "convert trained with_softmax --format bilm-tf",
    },
}


def use_model(source):
    results = {"vectors": Encoder(source).embed(TEXTS)}
    if source.startswith("with_softmax"):
        results["scores"] = elmo_fast.LanguageModel(source).score(SPLIT[:3])
    return plain(results)


# Jobs of `elmo-fast embed`, by their output's name. Each is stored finished, and killed.

JOBS = {
    "0.1.0": {
        "plain.h5": "split.txt",
        "top.h5": "split.txt --top --forget-sentences",
        "keyed.h5": "split.txt --pooling max --use-sentence-keys",
        "half.h5": "split.txt --layers 0,2 --output-dtype float16",
        "keyed.npy": "split.txt --pooling mean --all --use-sentence-keys --backend torch",
        "int8.npy": "split.txt --pooling mean --compute-type int8",
        "warm.npy": "split.txt --pooling mean --warm-up",
        "own_warm_up.npy": "split.txt --pooling mean --warm-up-file warm.txt --layers sum",
        "shard.npy": "split.txt --pooling mean --shard 1/2 --tokenizer chars",
        "piped.npy": "- --pooling mean --format text",
        "gzip.npy": "split.txt.gz --pooling mean",
        "wide.npy": "wide.txt --pooling mean",
        "legacy.npy": "legacy.txt --pooling mean --encoding cp1252",
        "prose_by_token.h5": "prose.txt --top",
        "prose.h5": "prose.txt --pooling mean",
        "prose.npy": "prose.txt --pooling mean",
        "prose_warm.npy": "prose.txt --pooling mean --warm-up-file prose.txt",
        "prose_moses.h5": "prose.txt --top --tokenizer moses --language de",
        "prose_csv.npy": "prose.csv --pooling mean --id-column id",
        "prose_jsonl.h5": "prose.jsonl --pooling max --id-column id",
        "notes.h5": "prose.csv --top --column note --id-column id",
        "bare.npy": "bare.tsv --pooling mean --no-header --column 2 --keep-quotes",
        "tokens.h5": "tokens.jsonl --top",
        "tags.h5": "tags.conll --top",
        "tree.npy": "tree.conllu --pooling mean",
        "proteins.h5": "proteins.fasta --layers sum --pooling mean",
        "fields.h5": "proteins.fasta --top --id-field 1 --split-char ;",
        "dictionaries.npy": "split.txt --pooling mean --model many_langs",
    },
    "0.2.0": {
        "plain.parquet": "split.txt",
        "half.parquet": "split.txt --top --output-dtype float16 --no-sentence-markers",
        "prose_parquet.parquet": "prose.parquet --pooling mean --normalize",
        "prose_csv.parquet": "prose.csv --pooling mean --id-column id",
        "prose_tokens.parquet": "prose.txt --pooling mean --store-tokens",
        "prose_sentences.parquet": "prose.txt --top --tokenizer spacy --split-sentences",
        "prose_sentences.npy": "prose.txt --pooling mean --split-sentences --normalize",
        "prose_tokens.h5": "prose.txt --pooling max --tokenizer spacy --store-tokens",
        "prose_xlsx.npy": "prose.xlsx --pooling mean",
        "prose_json.npy": "array.json --pooling mean",
        "proteins.parquet": "proteins.fasta --pooling mean",
        "gaps.npy": "gaps.csv --pooling mean --layer-weights 0.2,0.3,0.5",
        "gaps.parquet": "gaps.csv --pooling mean --shard 0/2",
    },
}


def embed_command(job, output):
    source, _, options = job.partition(" ")
    return f"embed {source} {output} {options}" + ("" if "--model" in job else " --model model")


def read_output(path):
    """What a user's program sees of an output: its content, and the record of how it was made."""
    if path.suffix == ".npy":
        record = json.loads(Path(f"{path}.json").read_text("utf-8"))
        return [np.load(path), record.get("ids"), record.get("rows")], record
    if path.suffix == ".parquet":
        import pyarrow.parquet

        table = pyarrow.parquet.read_table(path)
        columns = {
            field.name: [str(field.type), table[field.name].to_pylist()] for field in table.schema
        }
        columns["embedding"][1] = [np.array(row, float) for row in columns["embedding"][1]]
        return columns, json.loads(pyarrow.parquet.read_metadata(path).metadata[b"elmo_fast"])
    with h5py.File(path, "r") as file:
        datasets = [
            [key, list(json.loads(item[0]).items())]
            if key == "sentence_to_index"
            else [key, item[...], dict(item.attrs)]
            for key, item in file.items()
        ]
        return datasets, json.loads(file.attrs["elmo_fast"])


# Runs of `elmo-fast train`. Each is stored finished, and killed while it saves its fourth step.

_STEPS = "--batch-size 8 --unroll 5 --learning-rate 0.03 --device cpu --steps 6"
TRAINING = {
    "0.1.0": {"trained": "train.txt {output} --options train.json"},
    "0.2.0": {
        "trained_on_prose": "prose.csv {output} --options train.json --held-out prose.txt",
        "continued": "prose.txt {output} --from trained --tokenizer moses --softmax-steps 0",
        "frozen": "train.txt {output} --from model --freeze",
    },
}


def train_command(run, output):
    return f"train {run.format(output=output)} {_STEPS} --checkpoint-every 2"


# Pickles. Each case makes an object, and uses it. A "stateful" one remembers its earlier calls.


def _use_encoder(encoder):
    return {
        "about": [encoder.dim, encoder.num_layers, encoder.backend, encoder.compute_type],
        "split text": encoder.embed(TEXTS),
        "prose by token": encoder.embed(PROSE, "top"),
        "pooled prose": encoder.encode(PROSE),
    }


def _use_document(document):
    fields = document.text, document.tokens, document.offsets, document.sentences, document.vectors
    return [*fields, document.span(4, 7)]


def _use_encoder_on_documents(encoder):
    return [_use_encoder(encoder), _use_document(encoder.embed_text([" ".join(PROSE[:3])])[0])]


def _use_language_model(model):
    return {
        "split text": model.score(SPLIT[:3]),
        "prose": model.score(PROSE),
        "perplexity of prose": np.array(model.perplexity(PROSE).forward),
    }


def _use_module(module):
    return module(batch_to_ids(TOKENS))


def _use_and_differentiate(elmo):
    elmo.zero_grad()
    output = _use_module(elmo)
    output["elmo_representations"][0].square().sum().backward()
    return output, torch.cat(
        [weight.grad.flatten() for weight in elmo.parameters() if weight.grad is not None]
    )


def _use_mix(mix):
    layers = torch.arange(3 * 2 * 4 * 5.0).sin().view(3, 2, 4, 5)
    return mix(list(layers), torch.arange(4) < torch.tensor([[4], [2]]))


def _use_embedder(embedder):
    texts = np.array([*PROSE, None], object)
    return embedder({"body": texts, "id": np.arange(len(texts))})


def _use_pipeline(pipeline):
    return pipeline.transform(PROSE)


def _elmo(*arguments, **keywords):
    return Elmo(*FILES, *arguments, **keywords).eval()


def _pipeline(**keywords):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MaxAbsScaler

    from elmo_fast.sklearn import ElmoVectorizer

    return make_pipeline(ElmoVectorizer("model", **keywords), MaxAbsScaler()).fit(PROSE)


PICKLES = {
    "0.1.0": {
        "Encoder": (lambda: Encoder("model"), _use_encoder),
        "Encoder in int8": (lambda: Encoder(Path("model"), compute_type="int8"), _use_encoder),
        "Encoder in bfloat16": (lambda: Encoder("model", compute_type="bfloat16"), _use_encoder),
        "Encoder on torch": (lambda: Encoder("model", backend="torch", device="cpu"), _use_encoder),
        "Encoder warmed up": (lambda: Encoder("model", warm_up=True, cache_bytes=0), _use_encoder),
        "Encoder with a function": (
            lambda: Encoder.from_files(*FILES, tokenizer=list, warm_up=["Warm", ["up"]]),
            _use_encoder,
        ),
        "Encoder with dictionaries": (lambda: Encoder("many_langs"), _use_encoder),
        "Embedder": (lambda: Embedder("model", column="body", layers="top"), _use_embedder),
        "Embedder that pools": (
            lambda: Embedder(
                "model", column="body", output_column="v", pooling="max", warm_up=True
            ),
            _use_embedder,
        ),
        "stateful Elmo": (lambda: _elmo(2), _use_and_differentiate),
        "stateful Elmo that trains": (
            lambda: _elmo(1, True, True, 0.0, None, True, [0.1, -0.5, 1.0]),
            _use_and_differentiate,
        ),
        "stateful Elmo with cached words": (
            lambda: _elmo(1, vocab_to_cache=["a", "b", "c"]),
            lambda elmo: elmo(batch_to_ids([["b", "c"]]), torch.tensor([[1, 2]])),
        ),
        "Elmo in int8": (lambda: _elmo(1, stateful=False, compute_type="int8"), _use_module),
        "stateful Elmo around a module": (
            lambda: Elmo(None, None, 1, module=_ElmoBiLm(*FILES, backend="torch")).eval(),
            _use_module,
        ),
        "stateful ElmoTokenEmbedder": (
            lambda: ElmoTokenEmbedder(*FILES, projection_dim=5).eval(),
            _use_module,
        ),
        "stateful ElmoEmbedder": (
            lambda: ElmoEmbedder(*FILES, -1),
            lambda embedder: embedder.embed_batch(TOKENS),
        ),
        "stateful _ElmoBiLm": (lambda: _ElmoBiLm(*FILES), _use_module),
        "_ElmoCharacterEncoder": (lambda: _ElmoCharacterEncoder(*FILES), _use_module),
        "ScalarMix": (lambda: ScalarMix(3, True, [0.5, 0, -1], False), _use_mix),
        "ELMoCharacterMapper": (
            lambda: ELMoCharacterMapper({"<X>": 7}),
            lambda mapper: [mapper.convert_word_to_char_ids(word) for word in ("<X>", "é", "</S>")],
        ),
    },
    "0.2.0": {
        "Encoder of documents": (lambda: Encoder("model"), _use_encoder_on_documents),
        "Encoder with spaCy": (
            lambda: Encoder("model", tokenizer="spacy", language="de", warm_up=PROSE[:2]),
            _use_encoder_on_documents,
        ),
        "Encoder with Moses": (
            lambda: Encoder("model", tokenizer="moses", warm_up=True, sentence_markers=False),
            _use_encoder,
        ),
        "Encoder in int16": (lambda: Encoder("model", compute_type="int16"), _use_encoder),
        "Document": (lambda: Encoder("model").embed_text([PROSE[2]])[0], _use_document),
        "LanguageModel": (lambda: elmo_fast.LanguageModel("trained"), _use_language_model),
        "LanguageModel with Moses": (
            lambda: elmo_fast.LanguageModel("trained", tokenizer="moses", warm_up=True),
            _use_language_model,
        ),
        "Pipeline": (_pipeline, _use_pipeline),
        "Pipeline with spaCy": (
            lambda: _pipeline(tokenizer="spacy", layers="concat", pooling="max", warm_up=PROSE[:2]),
            _use_pipeline,
        ),
        "Embedder with weights": (
            lambda: Embedder("model", column="body", pooling="mean", layer_weights=[1, 2, 3]),
            _use_embedder,
        ),
    },
}


# Downloads. The addresses must not hold a port, as the cache is keyed by them. So the tests' own
# server on loopback acts as their proxy, and the host's name is never looked up.

SITE = "http://models.invalid"
DOWNLOADS = [
    "small",
    f"{SITE}/a%20model.zip?id=1",
    "hf://owner/elmo",
    "hf://owner/elmo@v1/m/212.zip",
]
UNFINISHED_DOWNLOAD = f"{SITE}/unfinished.zip"


def download_variables(server):
    return {
        "http_proxy": server.url,
        "no_proxy": "127.0.0.1",
        "ELMO_FAST_CACHE": "cache",
        "ELMO_FAST_MIRROR": f"{server.url}/mirror",
        "HF_ENDPOINT": server.url,
    }
