from pathlib import Path

import pytest

from tests.niftynet.files import INI
from tests.scans import write_cases


@pytest.fixture
def ini():
    write_cases(Path("one"), count=2, value=255)
    write_cases(Path("two"), count=2, value=255, first=2)
    path = Path("configs/old.ini")
    path.parent.mkdir()
    path.write_text(INI)
    return path
