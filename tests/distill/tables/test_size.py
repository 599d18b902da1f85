from pathlib import Path

import distill.tables


def test_reading_files_stays_a_small_part_of_the_library():
    """A new kind of file calls for an option or a library, not for more guessing."""
    modules = Path(distill.tables.__file__).parent.rglob("*.py")
    assert sum(module.read_bytes().count(b"\n") for module in modules) < 2_300
