"""Finding messages by their words."""

from sqlalchemy import Select

from webapp.storage import search_index
from webapp.storage.words import terms_in


def matching_messages(query: str, owner_id: int | None = None) -> Select[int]:
    """The `id` of each question and reply that holds every word and "phrase" typed.

    A query with no word in it matches nothing. For a quick page, join this as a subquery and
    order by its own `id`, descending: the index is then read only until the page is full, where
    `in_` reads every hit first. With `owner_id`, the index itself skips other people's messages.
    """
    return search_index.hits(terms_in(query), owner_id)
