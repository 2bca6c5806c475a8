"""One module for each form in which a result is written."""
