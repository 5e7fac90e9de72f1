import numpy as np
import pytest

from benchmarks import limits
from benchmarks.expected import WrongResultError, checked_sentences
from benchmarks.loads import Loads
from benchmarks.workload import SIZES, count_tokens, generated_text, load_text, made_once
from elmo_fast import Encoder
from tests.support.outside_data import outside_path


def test_the_standard_workload_has_133_mflop_a_token():
    text = load_text(outside_path("ewt", "dev.txt"))
    assert (len(text), count_tokens(text)) == (2001, 25_147)
    assert round(limits.flop_per_token(SIZES["original"], text) / 1e6) == 133


def test_generated_text_is_as_much_work_as_real_text():
    flop = limits.flop_per_token(SIZES["original"], generated_text())
    assert flop == pytest.approx(133e6, rel=0.03)


def test_the_latency_limit_reads_recurrent_weights_at_every_step():
    rates = {512 * 4096 * 5 * 3: 68e9}  # one LSTM's; any other working set is larger

    def limit(compute_type):
        return limits.latency_limit(
            SIZES["original"], compute_type, 2, read_rate=lambda size, _: rates.get(size, 45e9)
        )

    assert limit("float32") == pytest.approx(0.0416, abs=0.0005)
    assert limit("int8") == pytest.approx(limit("bfloat16") / 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_read_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes("Ärzte  zahlen\r\n\r\n5 €".encode(encoding))
    assert load_text(tmp_path / "a.txt") == [["Ärzte", "zahlen"], ["5", "€"]]


def test_an_empty_text_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text(" \n")
    with pytest.raises(ValueError, match="no tokens"):
        load_text(tmp_path / "a.txt")


def test_a_failed_write_leaves_nothing_in_the_cache(tmp_path):
    def fail(folder):
        (folder / "half").touch()
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        made_once(tmp_path / "entry", fail)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("sentences", [1, 40, 2000])
@pytest.mark.parametrize("size", [64, 256])
def test_a_typical_batch_is_full_of_mean_length_and_has_a_checked_sentence(sentences, size):
    text = generated_text(sentences)
    batch = Loads(text).typical_batch(size)
    assert len(batch) == min(size, sentences)
    assert count_tokens(batch) / len(batch) == pytest.approx(count_tokens(text) / len(text), abs=1)
    assert any(sentence in batch for sentence in checked_sentences(text))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda results: [1.001 * result for result in results], "relative error"),
        (lambda results: results[::-1], "shapes"),
        (lambda results: results[1:], "shapes"),
        (lambda results: [results[0] * np.nan, *results[1:]], "NaN"),
    ],
)
def test_wrong_results_are_caught(toy, loads, damage, message):
    expected, results = loads.expected(toy), Encoder(toy).embed(loads.bulk)
    expected.check(loads.bulk, results, "float32")
    with pytest.raises(WrongResultError, match=message):
        expected.check(loads.bulk, damage(results), "float32")


def test_a_check_with_nothing_to_compare_fails(toy, loads):
    with pytest.raises(WrongResultError, match="reference"):
        loads.expected(toy).check([["unseen"]], Encoder(toy).embed([["unseen"]]), "float32")
