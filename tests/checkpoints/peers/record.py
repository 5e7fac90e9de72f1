"""Make the recordings in `data`, with the interpreters that this package's docstring describes.

python -m tests.checkpoints.peers.record
"""

from tests.checkpoints.bilm_tf_models import BILM_TF
from tests.checkpoints.many_langs_models import MANY_LANGS

if __name__ == "__main__":
    for peer in (BILM_TF, MANY_LANGS):
        peer.run_cases(peer.recording)
