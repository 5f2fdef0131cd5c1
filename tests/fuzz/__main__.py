"""usage: python -m tests.fuzz [SECONDS]

One bounded, coverage-guided run over all the targets. Needs `pip install atheris`. An input that fails is
written to crash-* in the current folder: its first byte picks the target and its second the cut.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["supervisor"]):
    from tests.fuzz.targets import SAMPLES

TARGETS = list(SAMPLES)


def run_one(data):
    if len(data) > 2:
        TARGETS[data[0] % len(TARGETS)](data[2:], data[1])


corpus = Path(tempfile.mkdtemp(prefix="fuzz-corpus-"))  # libFuzzer exits without unwinding, so this stays.
for number, sample in enumerate(SAMPLES.values()):
    (corpus / str(number)).write_bytes(bytes([number, 20]) + sample)
seconds = int(sys.argv[1]) if sys.argv[1:] else 60
atheris.Setup([sys.argv[0], str(corpus), f"-max_total_time={seconds}", "-max_len=1024", "-seed=1"], run_one)
atheris.Fuzz()
