from concurrent.futures import ThreadPoolExecutor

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


def test_a_value_follows_its_source_and_is_erased_with_it(tmp_path):
    cache, (first, second) = DiskCache(tmp_path / "c.sqlite"), (tmp_path / n for n in "ab")
    first.touch()
    cache.put("old", b"1", first)
    cache.put("new", b"2", first)
    cache.put("free", b"3")
    assert cache.get("old") is None and cache.get("new", first.rename(second)) == b"2"
    cache.erase_orphans()
    assert cache.get("new") == b"2"
    second.unlink()
    cache.erase_orphans()
    assert (cache.get("new"), cache.get("free")) == (None, b"3")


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
