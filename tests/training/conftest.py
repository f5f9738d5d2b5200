import pytest

from tests.runs import FAULTY


@pytest.fixture
def train(cli, project):
    return lambda *more: cli("train", "-c", project, *FAULTY, *more)
