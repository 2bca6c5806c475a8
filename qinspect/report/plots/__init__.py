"""The plots of the HTML, PDF and PNG reports."""
