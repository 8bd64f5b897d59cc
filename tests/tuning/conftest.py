import pytest


@pytest.fixture(autouse=True)
def optuna():
    return pytest.importorskip("optuna", reason='tuning needs pip install "hcl-dsl[tune]"')
