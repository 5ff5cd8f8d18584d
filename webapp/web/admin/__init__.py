"""Pages on which admins set budgets, prices and retention."""
