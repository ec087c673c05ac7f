"""The cache of the reference tables' loaders."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor

from claims_spark.common.locked_cache import LockedCache
from claims_spark.terminology.reference_data import read_bundled_table


def test_concurrent_callers_load_each_argument_once():
    calls = []

    @LockedCache
    def load_table(name):
        calls.append(name)
        time.sleep(0.02)
        return name.upper()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(load_table, "aaab"))

    assert results == list("AAAB")
    assert sorted(calls) == ["a", "b"]


def test_loader_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(read_bundled_table)) is read_bundled_table
