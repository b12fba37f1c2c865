import pytest

from tests.support.handoffs import Desk, new_scope
from tests.support.model import ScriptedModel


@pytest.fixture
def sender(ada):
    return Desk(ada, new_scope(ada))


@pytest.fixture
def receiver(bob, sender):
    return Desk(bob, sender.scope_id)


@pytest.fixture
def bystander(server, sender):
    return Desk(server.agent("cy"), sender.scope_id)


@pytest.fixture
def model():
    with ScriptedModel() as endpoint:
        yield endpoint
