"""What `glassdesk generate` writes. The templates are in templates/generators/."""
