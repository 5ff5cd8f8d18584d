import pytest
from werkzeug.security import check_password_hash

from webapp.storage.users import AccountError, User


@pytest.mark.parametrize("name", ["ALICE", " alice ", "ａｌｉｃｅ"])
def test_names_that_look_the_same_are_one_person(alice, name):
    assert User.named(name).id == alice.id
    with pytest.raises(AccountError, match="already a user"):
        User.create(name)


@pytest.mark.parametrize("name", ["", " ", "a\nb", "a\0", "a\ud83d", "x" * 101], ids=ascii)
def test_a_name_that_cannot_be_shown_is_refused(database, name):
    with pytest.raises(AccountError, match="1 to 100 printable"):
        User.create(name)


def test_only_a_hash_of_the_password_is_kept(database):
    with pytest.raises(AccountError, match="8 to 1,024"):
        User.create("carol", "short")

    stored = User.find(User.create("carol", "long enough").id).password_hash

    assert "long enough" not in stored
    assert check_password_hash(stored, "long enough")
