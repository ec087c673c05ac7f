"""A wrapper of Stanford's prebuilt GloVe executables, which runs them with all cores and enough memory."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import Bench, run_command

RECORD = np.dtype([("a", "i4"), ("b", "i4"), ("x", "f8")])
DEFAULT_EPOCHS = 25
_EMPTY_MONTH = "dummy"


def write_corpus(claims: pd.DataFrame, file: Path) -> None:
    """Write the paper's corpus: a line per patient, codes by date, and a dummy token per month without a claim."""
    patient, code = pd.factorize(claims.patient_id)[0], pd.Categorical(claims.code)
    day = claims.date.to_numpy().astype("datetime64[D]")
    order = np.argsort(patient << 20 | day.astype(np.int64), kind="stable")
    patient, month = patient[order], day[order].astype("datetime64[M]").astype(np.int64)
    is_first_event = np.diff(patient, prepend=-1) != 0
    gaps = np.where(is_first_event, 0, np.maximum(np.diff(month, prepend=0) - 1, 0))
    token_indices = np.cumsum(gaps + is_first_event + 1) - 1
    tokens = np.full(token_indices[-1] + 1, len(code.categories), np.int32)
    tokens[token_indices], tokens[token_indices[is_first_event] - 1] = code.codes[order], len(code.categories) + 1
    file.write_text(" ".join(np.array([*code.categories, _EMPTY_MONTH, "\n"], object)[tokens].tolist()))


class Stanford:
    def __init__(self, bench: Bench) -> None:
        if not bench.glove:
            raise SystemExit(
                "this benchmark needs --glove, the directory of Stanford's vocab_count, cooccur, shuffle and glove"
            )
        self.bin_directory, self.directory = bench.glove, bench.directory / "stanford"
        self.directory.mkdir(exist_ok=True)

    def _run_program(self, program: str, input_name: str, output_name: str, *options: object) -> None:
        with open(self.directory / input_name, "rb") as stdin, open(self.directory / output_name, "wb") as stdout:
            run_command(self.bin_directory / program, *options, stdin=stdin, stdout=stdout, cwd=self.directory)

    def count_codes(self, min_count: int = 5) -> None:
        self._run_program("vocab_count", "corpus.txt", "vocab.txt", "-min-count", min_count)

    def count_pairs(self) -> None:
        self._run_program(
            "cooccur", "corpus.txt", "counts.bin", "-vocab-file", "vocab.txt", "-window-size", 15, "-memory", 8
        )

    def count_and_shuffle(self) -> None:
        """Compute shuffled co-occurrence counts from corpus.txt."""
        self.count_codes()
        self.count_pairs()
        self._run_program("shuffle", "counts.bin", "shuffled.bin", "-memory", 2, "-seed", 1)

    def write_counts(self, matrix: Any) -> None:
        """Write `matrix`, a SciPy COO matrix, as the counts that `train` reads."""
        records = np.rec.fromarrays([matrix.row + 1, matrix.col + 1, matrix.data], dtype=RECORD)
        records[np.random.default_rng(0).permutation(len(records))].tofile(self.directory / "shuffled.bin")
        (self.directory / "vocab.txt").write_text("".join(f"c{code} 1\n" for code in range(matrix.shape[0])))

    def train(self, dimensions: int, epochs: int = DEFAULT_EPOCHS) -> None:
        files = ["-input-file", "shuffled.bin", "-vocab-file", "vocab.txt", "-save-file", "vectors", "-binary", 1]
        options = ["-vector-size", dimensions, "-iter", epochs, "-x-max", 100, "-alpha", 0.75, "-seed", 1]
        run_command(self.bin_directory / "glove", *files, *options, "-threads", os.cpu_count(), cwd=self.directory)

    def read_vectors(self, dimensions: int) -> pd.DataFrame:
        """Return the sum of the word and context vectors, indexed by code."""
        names = [line.split()[0] for line in (self.directory / "vocab.txt").read_text().splitlines()]
        vectors = pd.DataFrame(self.read_factors(dimensions).sum(axis=0)[:, :-1], names)
        return vectors.drop(_EMPTY_MONTH, errors="ignore")

    def read_factors(self, dimensions: int) -> Any:
        """Return the word and context factors, each with its bias in the last column."""
        return np.fromfile(self.directory / "vectors.bin").reshape(2, -1, dimensions + 1)

    def compute_loss(self, dimensions: int) -> float:
        """Return the weighted mean squared error of the final vectors, as the product defines it."""
        (words, contexts), records = self.read_factors(dimensions), np.fromfile(self.directory / "shuffled.bin", RECORD)
        weights, errors = np.minimum(records["x"] / 100, 1) ** 0.75, []
        for chunk in np.array_split(records, 100):
            w, c = words[chunk["a"] - 1], contexts[chunk["b"] - 1]
            errors.append((w[:, :-1] * c[:, :-1]).sum(axis=1) + w[:, -1] + c[:, -1] - np.log(chunk["x"]))
        return float(np.average(np.concatenate(errors) ** 2, weights=weights))
