from pathlib import Path

import pytest

from tfmatrix._core.errors import InputError
from tfmatrix._lock.lock_file import format_lock, read_lock

SHIPPED = Path(__file__).parents[2] / "matrix.lock"


def test_a_lock_is_written_back_as_it_was_read_and_holds_no_address():
    text = SHIPPED.read_text()
    assert format_lock(read_lock(SHIPPED)) == text
    assert "://" not in text


def test_a_lock_saved_on_windows_is_the_same_lock(tmp_path):
    (tmp_path / "m.lock").write_text(SHIPPED.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_lock(tmp_path / "m.lock") == read_lock(SHIPPED)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("schema = 2", "schema = 3", "upgrade tfmatrix"),
        ("schema = 2", "", "'schema' is missing"),
        ("[[packages]]", "<<<<<<< HEAD\n[[packages]]", "damaged"),
        ('file = "linux-64/', 'file = "../../another/linux-64/', "not named for its version"),
        ('source = "conda"', 'source = "npm"', "does not say what it is for"),
        ('sha256 = ["1', 'sha256 = ["', "SHA-256"),
        ('name = "six"', 'name = "six\\n--index-url=x"', "plain name"),
        ("[base]", '[base]\ndigest = "sha256:$(id)"', "not a SHA-256"),
    ],
)
def test_a_damaged_lock_is_refused_with_the_cause(tmp_path, old, new, message):
    (tmp_path / "m.lock").write_text(SHIPPED.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        read_lock(tmp_path / "m.lock")
