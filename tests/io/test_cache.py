import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from densecap_d2.io.cache import DiskCache

VALUE = b"value" * 999


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"x" * 5000, lambda b: b[:-5000], lambda b: b.replace(b"value" * 9, b"wrong" * 9)],
    ids=["garbage", "cut", "changed"],
)
def test_a_damaged_cache_gives_nothing_and_is_rebuilt_with_one_warning(tmp_path, caplog, damage):
    DiskCache(file := tmp_path / "cache.sqlite").put("key", VALUE)
    file.write_bytes(damage(file.read_bytes()))
    cache = DiskCache(file)
    assert cache.get("key") is None
    cache.put("key", VALUE)
    assert DiskCache(file).get("key") == VALUE
    assert len(caplog.records) == 1 and f"{file} is damaged" in caplog.text


def test_a_file_of_0_2_is_still_used(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "c.sqlite")) as database:
        database.execute("CREATE TABLE entries (key TEXT PRIMARY KEY, value, checksum, source)")
    DiskCache(file).put("key", VALUE)
    assert DiskCache(file).get("key") == VALUE


def test_a_cache_that_is_deleted_while_in_use_starts_again(tmp_path):
    cache = DiskCache(file := tmp_path / "cache.sqlite")
    cache.put("key", b"1")
    file.unlink()
    for _ in range(2):
        cache.put("key", b"2")
    assert DiskCache(file).get("key") == b"2"


def test_writers_can_share_a_file(tmp_path, caplog):
    keys, file = list(map(str, range(40))), tmp_path / "cache.sqlite"
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: DiskCache(file).put(key, key.encode()), keys))
    assert [DiskCache(file).get(key).decode() for key in keys] == keys and not caplog.records
