"""Model APIs, prices and the embedded model. Nothing here knows of the database."""
