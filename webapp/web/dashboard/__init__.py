"""The dashboard's pages. They find, and draw, what `webapp.reports.dashboard` works out."""
