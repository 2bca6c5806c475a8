"""What the terminal UI and the written reports both say, as plain text and numbers."""
