import random
import re
import runpy
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "tagger.py"
LEXICON = {"DET": ["the", "a"], "NOUN": ["river", "bank", "storm"], "VERB": ["rose", "gave"]}


def run(*arguments):
    runpy.run_path(str(EXAMPLE))["main"]([str(argument) for argument in arguments])


def test_it_learns_and_prints_its_mix(tiny_folder, tmp_path, capsys, engine_runs):
    chance, lines = random.Random(0), []
    for _ in range(200):
        for number, tag in enumerate(chance.choices(list(LEXICON), k=5), 1):
            lines.append(f"{number}\t{chance.choice(LEXICON[tag])}\t_\t{tag}" + "\t_" * 6)
        lines.append("")
    (tmp_path / "train.conllu").write_text("\n".join(lines))

    run(tmp_path / "train.conllu", "--model", tiny_folder, "--epochs", 20)
    printed = capsys.readouterr().out
    assert float(re.findall(r"accuracy (\S+)", printed)[-1]) > 0.9
    weights = [float(weight) for weight in re.findall(r"layer \d: weight (\S+)", printed)]
    assert len(weights) == 3
    assert sum(weights) == pytest.approx(1, abs=0.002)
    assert weights[0] > 0.4  # a word alone decides its tag here
    assert set(engine_runs) == {"cpu"}


def test_an_untagged_file_is_refused(tiny_folder, tmp_path, capsys):
    (tmp_path / "raw.conllu").write_text("1\tYes\t_\t_\n")
    with pytest.raises(SystemExit):
        run(tmp_path / "raw.conllu", "--model", tiny_folder)
    assert "needs a tag" in capsys.readouterr().err
