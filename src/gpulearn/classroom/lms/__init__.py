"""What goes back to a learning management system: grades, comments and feedback files."""
