"""What came of each person's latest import."""

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.base import Json, Record
from webapp.storage.columns import Document


class ImportReport(Record):
    owner_id: Mapped[int] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"), index=True)
    file_name: Mapped[str]
    report: Mapped[Json] = mapped_column(Document)  # See `transfer.report.Report`.
