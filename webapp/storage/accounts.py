"""Changes to accounts, for the admin pages and the command line alike. Each is audited."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import Connection, select
from sqlalchemy.exc import IntegrityError

from webapp.storage.account_links import INVITATION_LASTS, RESET_LASTS, AccountLink
from webapp.storage.api_keys import ApiKey
from webapp.storage.audit import Actor, record
from webapp.storage.base import record_key
from webapp.storage.database import database
from webapp.storage.erasure import context_models, erase_contexts, erase_runs
from webapp.storage.evals import EvalResult, EvalRun, EvalSet
from webapp.storage.memories import AgentMemory
from webapp.storage.runs import AgentRun
from webapp.storage.statements import update_row
from webapp.storage.users import AccountError, SignIn, User, hash_password

MAX_NOTE = 100
_AT_ONCE = 50  # Other people's turns write in between.
# On PostgreSQL the lock makes two admins take turns. SQLite has one writer anyway.
_ACTIVE_ADMINS = (
    select(User.id).filter_by(is_admin=True, disabled=False).order_by(User.id).with_for_update()
)


class LastAdminError(AccountError):
    def __init__(self, user: User) -> None:
        super().__init__(f"{user.name} is the only active admin. Make someone else an admin first.")


def _as_admin[T](actor: Actor, job: Callable[[Connection], T], ousting: User | None = None) -> T:
    """Run `job` unless it would leave no admin, or its actor has just stopped being one."""

    def guarded(connection: Connection) -> T:
        admins = set(connection.scalars(_ACTIVE_ADMINS))
        if ousting and admins == {ousting.id}:
            raise LastAdminError(ousting)
        if isinstance(actor, User) and actor.id not in admins:
            raise AccountError("You are no longer an admin.")
        if ousting:  # A link that they kept would be a way back in.
            connection.execute(AccountLink.__table__.delete().filter_by(made_by=ousting.id))
        return job(connection)

    return database().write(guarded)


def _changed(connection: Connection, user: User, **columns: object) -> bool:
    differs = (User.__table__.c[name] != value for name, value in columns.items())
    statement = User.__table__.update().filter_by(id=user.id).where(*differs)
    return bool(connection.execute(statement, columns).rowcount)


def _shut_out(connection: Connection, user: User, keep_sign_in: int | None = None) -> None:
    """The serving process closes the sockets of sign-ins that have gone."""
    sign_ins = SignIn.__table__.delete().filter_by(user_id=user.id)
    connection.execute(sign_ins.where(SignIn.id != keep_sign_in))
    connection.execute(AccountLink.__table__.delete().filter_by(user_id=user.id))


def _disable(connection: Connection, user: User) -> bool:
    changed = _changed(connection, user, disabled=True)
    _shut_out(connection, user)
    at_work = AgentRun.__table__.update().filter_by(owner_id=user.id, finished_at=None)
    connection.execute(at_work.where(AgentRun.status != "waiting"), {"stop_requested": True})
    testing = EvalRun.__table__.update().filter_by(owner_id=user.id, finished_at=None)
    connection.execute(testing, {"stop_requested": True})
    return changed


def insert_user(connection: Connection, user: User) -> None:
    with database().session(connection) as session:
        if session.scalar(User.select().where(name_key=user.name_key).statement):
            raise AccountError(f"There is already a user named {user.name}.")
        session.add(user)
        session.flush()


def _drop_trials_of_others(connection: Connection, user: User) -> None:
    """A replay is its starter's to read, and quotes a chat that only an admin could open."""
    tried, own = AgentRun.__table__.alias().c, AgentRun.owner_id == user.id
    turns = select(tried.id).where(tried.owner_id.is_distinct_from(user.id))
    sets = select(EvalSet.id).where(EvalSet.owner_id.is_distinct_from(user.id))
    of_sets = (EvalRun.owner_id == user.id) & EvalRun.set_id.in_(sets)
    connection.execute(EvalRun.__table__.update().where(of_sets), {"stop_requested": True})
    of_cases = select(EvalResult.run_id).join(EvalRun).where(of_sets)
    of_turns = turns.where(tried.id == AgentRun.source_id).exists()
    quoting = select(AgentRun.id).where(own, of_turns | AgentRun.id.in_(of_cases))
    if ids := connection.scalars(quoting).all():
        erase_runs(connection, AgentRun.id.in_(ids))


def set_role(actor: Actor, user: User, *, admin: bool) -> None:
    def change(connection: Connection) -> None:
        if _changed(connection, user, is_admin=admin):
            record(connection, actor, "Made an admin" if admin else "Made a member", user)
            if not admin:
                _drop_trials_of_others(connection, user)

    _as_admin(actor, change, ousting=None if admin else user)


def disable(actor: Actor, user: User) -> None:
    def change(connection: Connection) -> None:
        if _disable(connection, user):
            record(connection, actor, "Disabled an account", user)

    _as_admin(actor, change, ousting=user)


def enable(actor: Actor, user: User) -> None:
    def change(connection: Connection) -> None:
        if _changed(connection, user, disabled=False):
            record(connection, actor, "Enabled an account", user)

    _as_admin(actor, change)


def _erase_some(model: Any, user: User, connection: Connection) -> bool:
    ids = connection.scalars(select(model.id).filter_by(owner_id=user.id).limit(_AT_ONCE)).all()
    if model is AgentRun:
        erase_runs(connection, AgentRun.id.in_(ids))
    else:
        erase_contexts(connection, model, ids)
    return bool(ids)


def delete(actor: Actor, user: User) -> None:
    """With all that is theirs but the ledger. Cut short, it leaves them disabled."""

    def begin(connection: Connection) -> None:
        _disable(connection, user)
        record(connection, actor, "Deleted an account", user)

    def finish(connection: Connection) -> None:
        kind, key = record_key(user)
        notes = AgentMemory.__table__.delete().filter_by(subject_type=kind, subject_id=key)
        connection.execute(notes)
        connection.execute(User.__table__.delete().filter_by(id=user.id))

    _as_admin(actor, begin, ousting=user)
    try:
        for test_set in EvalSet.select().where(owner_id=user.id):
            test_set.delete()  # An admin's runs of it hold its text too.
        for model in (*context_models().values(), AgentRun):
            while database().write(partial(_erase_some, model, user)):
                pass
        _as_admin("", finish, ousting=user)
    except IntegrityError:
        raise AccountError(
            f"{user.name} is disabled, but one of your agents' own tables still refers to them. "
            "Delete those rows, then try again."
        ) from None


def _store_password(connection: Connection, user: User, hashed: str, keep: int | None) -> None:
    update_row(connection, User, user.id, {"password_hash": hashed})
    _shut_out(connection, user, keep)


def _reset(connection: Connection, user: User, hashed: str) -> None:
    """Whoever had the old password could have made a key with it."""
    _store_password(connection, user, hashed, None)
    connection.execute(ApiKey.__table__.delete().filter_by(user_id=user.id))


def change_own_password(user: User, password: str, keep_sign_in: int) -> None:
    hashed = hash_password(password)

    def change(connection: Connection) -> None:
        # A reset that came in meanwhile is meant to shut this browser out, and must stand.
        if not connection.scalar(select(SignIn.id).filter_by(id=keep_sign_in).with_for_update()):
            raise AccountError("You have been signed out. Sign in again first.")
        _store_password(connection, user, hashed, keep_sign_in)

    database().write(change)


def reset_password(actor: Actor, user: User, password: str) -> None:
    hashed = hash_password(password)

    def change(connection: Connection) -> None:
        _reset(connection, user, hashed)
        record(connection, actor, "Reset a password", user)

    _as_admin(actor, change)


def make_reset_link(actor: User, user: User) -> str:
    """Its token. Any earlier link for this person stops working."""
    if user.disabled:
        raise AccountError(f"{user.name} is disabled. Enable the account first.")

    def make(connection: Connection) -> str:
        connection.execute(AccountLink.__table__.delete().filter_by(user_id=user.id))
        record(connection, actor, "Made a password reset link", user)
        return AccountLink.issue(connection, actor, RESET_LASTS, user_id=user.id)

    return _as_admin(actor, make)


def use_reset_link(link: AccountLink, user: User, password: str) -> User:
    hashed = hash_password(password)

    def change(connection: Connection) -> None:
        link.use_up(connection)
        _reset(connection, user, hashed)
        record(connection, user, "Used a password reset link", user)

    database().write(change)
    user.password_hash = hashed
    return user


def _described(admin: bool, note: str) -> str:
    return ("As an admin" if admin else "As a member") + (note and f", for {note}")


def invite(actor: User, *, admin: bool, note: str = "") -> str:
    """The link's token."""
    note = " ".join(note.split())
    if len(note) > MAX_NOTE or not note.isprintable():
        raise AccountError(f"Say who it is for in at most {MAX_NOTE} printable characters.")

    def make(connection: Connection) -> str:
        record(connection, actor, "Made an invitation", detail=_described(admin, note))
        return AccountLink.issue(connection, actor, INVITATION_LASTS, is_admin=admin, note=note)

    return _as_admin(actor, make)


def revoke_invitation(actor: User, link: AccountLink) -> None:
    def change(connection: Connection) -> None:
        link.use_up(connection)
        record(
            connection, actor, "Revoked an invitation", None, _described(link.is_admin, link.note)
        )

    _as_admin(actor, change)


def accept_invitation(link: AccountLink, name: str, password: str) -> User:
    """A name or password that is refused leaves the link working."""
    user = User.build(name, password, admin=link.is_admin)

    def change(connection: Connection) -> None:
        link.use_up(connection)
        insert_user(connection, user)
        record(
            connection, user, "Accepted an invitation", user, _described(link.is_admin, link.note)
        )

    database().write(change)
    return user
