from sqlalchemy import inspect

from webapp.storage import AgentRun
from webapp.storage.statements import read_record


def columns_of(record):
    values = {name: value for name, value in vars(record).items() if not name.startswith("_")}
    return {name: (type(value), value) for name, value in values.items()}


def test_a_record_read_without_a_session_is_the_same_and_can_be_saved(database):
    run = AgentRun.create("ShopAgent", in_chat=True, notices=["é"], input_params={"a": [1]})
    with database.read() as connection:
        read = read_record(connection, AgentRun, run.id)
        assert [read_record(connection, AgentRun, n) for n in (0, run.id + 1, 2**70)] == [None] * 3

    assert columns_of(read) == columns_of(AgentRun.find(run.id))
    assert inspect(read).detached
    read.comment = "Changed"
    read.save()
    assert [run.comment for run in AgentRun.select()] == ["Changed"]
