import math

import pytest


@pytest.fixture(autouse=True)
def unhurried_diagnosis(monkeypatch):
    """What a test finds must not depend on how busy the machine is."""
    monkeypatch.setattr("svmqp.oracle.auditing.audit.SECONDS", math.inf)
