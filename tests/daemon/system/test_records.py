from dataclasses import dataclass

import pytest

from sublet.system import records


@dataclass
class Earlier:
    size: int


@dataclass
class Later(Earlier):
    note: str = "none"


def test_a_record_gains_a_field_with_no_new_version(tmp_path):
    records.write(tmp_path / "a", Earlier(1))
    records.write(tmp_path / "b", Later(2, "new"))
    assert records.read(tmp_path / "a", Later) == Later(1, "none")
    assert records.read(tmp_path / "b", Earlier) == Earlier(2)


@pytest.mark.parametrize(
    "damage", [b"", b'{"version": 1, "si', b"\0" * 40, b"[" * 9999, b'{"version": 1, "size": "x"}']
)
def test_damage_is_mended_from_the_copy_or_raised_and_never_silent(tmp_path, caplog, damage):
    records.write(path := tmp_path / "a", Earlier(1))
    path.write_bytes(damage)
    assert records.read(path, Earlier) == Earlier(1) and "is damaged" in caplog.text
    (tmp_path / "a.copy").write_bytes(damage)
    with pytest.raises(records.DamagedError, match="a is damaged"):
        records.read(path, Earlier)
