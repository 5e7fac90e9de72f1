"""The check at the entrance: what it refuses, what it tells the user, and what it lets through."""

import random

import numpy as np
import pytest

from elmo_fast.text.check import SAMPLE, check_text
from elmo_fast.text.tokenizers import choose_tokenizer, make_tokenizer
from tests.text.samples import CHINESE, PROTEIN, REPOSITORY, ewt

PROSE = ["It rained all day.", "We left , and so did they ."]
LONG_SENTENCE = ("We sat by the river , and the rain fell on the boats . " * 9).split()[:-1]

UNSPLIT = [
    ([PROTEIN], "tokenizer='protein'"),
    ([PROTEIN.lower()], "tokenizer='protein'"),
    ([f"{PROTEIN[:30]}XU--{PROTEIN[30:]}*\n"], "tokenizer='protein'"),
    ([" ".join(PROTEIN[n : n + 10] for n in range(0, 70, 10))], "tokenizer='protein'"),
    ([f">sp|P1 A protein\n{PROTEIN}\n"], "tokenizer='protein'"),
    ([">one", PROTEIN, ">two", PROTEIN[::-1]], "tokenizer='protein'"),
    ([[PROTEIN]], "give it as a string"),
    (["GILGFVFTL"], "tokenizer='protein'"),
    (["SIINFEKL", "NLVPMVATV"], "tokenizer='protein'"),
    (["YGGFL", "DRVYIHP", "RGDS", "KLVFF", "fmrf"], "tokenizer='protein'"),
    (["acgt" * 20], "tokenizer='protein'"),
    (CHINESE, "tokenizer='jieba'"),
    (["今天天气真好"], "tokenizer='jieba'"),
    (["我爱你"], "tokenizer='jieba'"),
    (["我用 Python 写了一个小程序"], "tokenizer='jieba'"),
    (["今日は天気がいいので、公園へ行きます。"], "tokenizer='spacy' with its language"),
    (["私は学生です"], "tokenizer='spacy' with its language"),
    (["วันนี้อากาศดีมากเราจึงไปเดินเล่นที่สวน"], "tokenizer='spacy' with its language"),
    (["['a', 'b']", "", '["It","rains"]'], "the tokens themselves"),
    ([str(np.array(["It", "rains"]))], "the tokens themselves"),
    ([str(("It", "rains"))], "the tokens themselves"),
    ([str(b"It rains")], "Decode the bytes"),
    ([["The gate stays shut"], ["Good , but slow ."]], "each sentence as a string"),
    ([["It rained .", "We left ."]], "each sentence as a string"),
    ([("It rained.", "We left.")], "each sentence as a string"),
    (["I", "sat", "down", "."], "the words of a sentence together"),
    (["Did", "you", "?"], "the words of a sentence together"),
    (["He", "said", '"', "no", ".", '"'], "the words of a sentence together"),
    (["I", "sat", "down."], "the words of a sentence together"),
    (["__label__rain Rain fell"], "Remove the labels"),
    (["(S (NP (NN Rain)) (VP (VBD fell)))"], "out of the trees"),
    (["The/DT ferry/NN sank/VBD"], "Remove the tags"),
    (["Bergen\tB-LOC", "won\tO"], "each sentence's words as a list"),
    (LONG_SENTENCE, "the words of a sentence together"),
]

CONLLU = "# text = Rain fell\n1\tRain\train\tNOUN\tNN\t_\t2\tnsubj\t_\t_\n2\tfell" + "\t_" * 8
FILES = [
    (CONLLU, "--format conllu"),
    ("Bergen\tB-LOC\nwon\tO\n\nRain\tO\n", r"--format conll\."),
    ("-DOCSTART- -X- -X- O\n\nBergen NNP B-NP B-LOC\nwon VBD B-VP O\n. . O O", r"--format conll\."),
    ("The DET\nferry NOUN\nsank VERB\n", r"--format conll\."),
    ("Der\tART\nRegen\tNN\nfiel\tVVFIN\n", "--format conll if"),
    (f">sp|P1|A one\n{PROTEIN[:60]}\n{PROTEIN[60:]}\n", "--format fasta"),
    (">a\nMKT\n>b\nAY\n", "--format fasta"),
    ("id\tlabel\ttext\n1\t0\tRain fell\n", "--format tsv"),
    ("1\tRain fell\n", "--format tsv"),
    ('id,label,text\n1,0,"Rain, and more"\n2,1,Sun\n', "--format csv"),
    ("1,great film\n0,dull film\n", "--format csv"),
    ('text,label\n"Rain\nfell\nall\nday",1\n"So\nit\ndid",0\n', "--format csv"),
    ("id, label, text\n1, 0, Rain fell\n", "--format csv"),
    ("id;text\n1;Rain fell\n", "--format csv"),
    ("id|text\n1|Rain fell\n", "--format csv"),
    ('{"text": "Rain fell"}\n{"text": "We left"}\n', "--format jsonl"),
    ('["Rain", "fell"]\n', "--format jsonl"),
    ('[\n  {\n    "text": "Rain fell"\n  }\n]\n', "--format json"),
    ('[\n  "Rain fell",\n  "We left"\n]\n', "--format json"),
    ("__label__rain Rain fell\n", "Remove the labels"),
    ("Rain fell __label__rain\n", "Remove the labels"),
    ("1 a fine film\n0 a dull one\n0 no\n", "Remove the labels"),
    ("3 ||| A fine film .\n", "Take the text out"),
    ("(S (NP (NN Rain)) (VP (VBD fell)))\n", "out of the trees"),
    ("(3 (2 Rain) (2 fell))\n", "out of the trees"),
    ("( (S\n    (NP-SBJ (NN Rain) )\n    (VP (VBD fell) )\n    (. .) ))\n", "out of the trees"),
    ("The/DT ferry/NN sank/VBD ./.\n", "Remove the tags"),
    ("The###DET ferry###NOUN sank###VERB\n", "Remove the tags"),
    ('<?xml version="1.0"?>\n<s>Rain fell</s>\n', "Take the text out"),
    ("1\n00:00:01,000 --> 00:00:02,000\nRain fell\n", "Take the text out"),
]

ORDINARY = {
    "a word list": "cat\ndog\nantidisestablishmentarianism\nNew York\nlight-year\n1,000\n2,500",
    "answers of one word": "Great\nbad\nGood.",
    "a vocabulary": "the\n,\n.\nof\n<unk>\n?\nand",
    "capitals": "DEFINITELY\nSTRENGTHS\nLIGHTWEIGHT\nMCALLISTER\nGESCHICHTE\nPARADIGM\nNASA\nHTML",
    "headlines": "RAIN IN SPAIN\nMAN TO MARRY\nPRESIDENT RESIGNS\nSTRIKE ENDS IN CHAOS, SAYS PM",
    "headlines of one length": "RAIN IN SPAIN .\nMAN TO MARRY .\nCRASH ON I-95 .\nFOG IN ROME .",
    "quoted mail": "> Can you come?\n>> I asked, twice\n>\n>Well\nYes\n-----Original Message-----",
    "tweets": "@jo lol https://t.example/Ab3dE6gH9k #Rain\nRT @news: Rain again!!!\n"
    f"{'ha' * 30}\nN{'O' * 40}\nAAAARRRGGGHHH\nYEAHHHHHHHH\n{'😂' * 60}\n[VIDEO] it's here 🎉\n"
    "#OneVeryLongHashtagThatSomebodyThoughtWouldBeFunnyToWrite",
    "addresses": "https://example.com/2019/05/a-very-long-address?utm_source=feed&id=77,78\n"
    "www.example.org/a;b\njo.lee@example.com\n/usr/share/doc/readme.txt",
    "code": "def f(a, b):\n\treturn g(a,b)\nfor (i = 0; i < n; ++i) {\n}\n(define (f x) x)\n"
    "AbstractSingletonProxyFactoryBeanImplementation\nSELECT a,b FROM c;\nMAX_WINDOW_SIZE",
    "notes": '1 cup sugar\n2 eggs\n(AP Photo)\n[1] A note\n\'Tis so\n"Yes," he said.\nVitamin C',
    "other languages": "Es regnete, und wir gingen.\nDonaudampfschifffahrtsgesellschaft\n"
    "Шёл дождь, и мы ушли.\nबारिश हुई।\nهطل المطر.\n오늘은 비가 왔습니다.\nTrời mưa cả ngày.",
    "split Chinese": "我们 去 银行 。\n中华人民共和国 成立 了 ， 大家 很 高兴 。\n"
    "银行\n实事求是\n我们",
    "split Japanese and Thai": "私 は 学生 です 。\nコンピューター\nありがとう\nวันนี้ อากาศ ดี มาก",
    "prose that names them": "The peptide GILGFVFTL binds it.\nWe call it 今天天气真好 in the text",
}


def check(sample, tokenizer="words", stated=False, **options):
    check_text(sample[:SAMPLE], make_tokenizer(tokenizer), tokenizer_stated=stated, **options)


@pytest.mark.parametrize(("sample", "fix"), UNSPLIT)
def test_unsplit_text_is_shown_and_the_fix_named_unless_a_tokenizer_is_stated(sample, fix):
    for tokenizer in "words", "whitespace":
        with pytest.raises(ValueError, match=fix) as caught:
            check(sample, tokenizer)
        shown = [*sample, sample, list(sample[0])]
        assert any(repr(record)[:8] in str(caught.value) for record in shown)
        check(sample, tokenizer, stated=True)


def test_the_command_names_its_flag():
    with pytest.raises(ValueError, match="Pass --tokenizer protein"):
        check([PROTEIN], command=True)
    with pytest.raises(ValueError, match="Pass --format conll, or --sentence-column"):
        check(["Rain", "fell", ".", "", "We", "left", ".", ""], command=True)


@pytest.mark.parametrize(
    ("name", "language", "fine", "refused"),
    [
        ("protein", None, [PROTEIN, "gilgfvftl", "m k t a y"], ["The cat sat.", f">a\n{PROTEIN}"]),
        ("chars", None, [PROTEIN, CHINESE[0]], ["['a', 'b']"]),
        ("jieba", None, [CHINESE[0]], [PROTEIN, [CHINESE[0]]]),
        ("spacy", "ja", ["私は学生です"], [PROTEIN]),
        ("spacy", "en", PROSE, ["私は学生です"]),
    ],
)
def test_what_a_models_own_tokenizer_splits_is_fine(name, language, fine, refused):
    tokenizer = choose_tokenizer(None, None, name, language, pooled=True)
    for record in fine:
        check_text([record], tokenizer, tokenizer_stated=False)
    for record in refused:
        with pytest.raises(ValueError, match="tokenizer='"):
            check_text([record], tokenizer, tokenizer_stated=False)


def test_a_flat_list_of_residues_is_refused_and_the_alphabet_is_not():
    with pytest.raises(ValueError, match="the residues of one protein"):
        check(list(PROTEIN), "protein")
    check(sorted(set(PROTEIN)), "protein")


def test_a_sample_of_random_peptides_is_always_refused():
    chance = random.Random(0)
    for length in range(5, 40):
        with pytest.raises(ValueError, match="protein"):
            check(["".join(chance.choices(PROTEIN, k=length)) for _ in range(32)])


@pytest.mark.parametrize(("text", "fix"), FILES)
def test_a_file_that_is_not_plain_text_is_refused_unless_the_format_is_stated(text, fix):
    lines = text.splitlines()
    with pytest.raises(ValueError, match=f"{fix}.* --format text"):
        check(lines, stated=True, command=True, format_stated=False)
    check(lines, stated=True, command=True)


def test_one_odd_record_among_ordinary_ones_stops_nothing():
    odd = [sample[0] for sample, _ in UNSPLIT] + [text.splitlines()[0] for text, _ in FILES]
    for record in odd:
        for sample in [record, PROSE[0]], [record, *PROSE], [*PROSE, "", record]:
            if not str(record).startswith(
                ("<?xml", "id,", "text,", "id;", "id|")
            ):  # a file's own header
                check(sample, format_stated=False)


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_text_is_let_through_whole_and_line_by_line(kind):
    lines = ORDINARY[kind].split("\n")
    for sample in [lines, *([line] for line in lines)]:
        check(sample, format_stated=False)
        check([line.split() for line in sample])


def test_names_as_tokens_blank_words_and_what_is_no_sentence_are_let_through():
    check([["New York", "slept"]])
    check([["Bergen", "", "won"], ["We", "left", "."]])
    check([["Bergen", "won", ""], ["We", "left", "."]], command=True)
    check([None, 3.5, b"a", {"a": 1}, iter(["a"]), [1, 2], np.array("a"), "", []])
    check([])


@pytest.mark.parametrize("rows", [list, np.array])
def test_one_padding_token_shows_in_sentences_of_one_length(rows):
    with pytest.raises(ValueError, match=r"sentence 1 is padded with '': \['Rain', 'fell', ''\]"):
        check(list(rows([["We", "left", "."], ["Rain", "fell", ""]])), stated=True)


@pytest.mark.parametrize("size", [1, 3, 32])
def test_no_slice_of_ewt_is_refused(size):
    raw, split = ewt()
    for sentences in raw, split, [line.split() for line in split]:
        for start in range(0, len(sentences), size):
            check(sentences[start : start + size], format_stated=False)


def test_no_markdown_file_of_this_repository_is_refused():
    folders = "docs", "elmo_fast", "benchmarks"
    paths = [
        *REPOSITORY.glob("*.md"),
        *(p for f in folders for p in REPOSITORY.glob(f"{f}/**/*.md")),
    ]
    assert len(paths) > 10
    for path in paths:
        check(path.read_text("utf-8").splitlines(), format_stated=False)
