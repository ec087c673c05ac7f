"""gensim reads the exported vectors. It has no build for the main environment's Python."""

import pytest

from tests.helpers.support import build_study_config, run_cli, run_pipeline


@pytest.mark.petastorm
def test_gensim_neighbors_match_exported_embeddings(claims_folder, tmp_path):
    gensim = pytest.importorskip("gensim", reason="gensim is in petastorm's environment: `make test-petastorm`")
    results = run_pipeline(build_study_config(claims_folder, tmp_path / "out"), "embed")

    assert run_cli("export", "embeddings", "--output", results.root, "--to", tmp_path / "v.txt").code == 0

    vectors = gensim.models.KeyedVectors.load_word2vec_format(str(tmp_path / "v.txt"))
    assert [word for word, _ in vectors.most_similar("585.6")] == results.embeddings().neighbors("585.6").code.tolist()
