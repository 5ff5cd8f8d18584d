"""Read-only queries behind the chat page, the dashboard and exports."""
