"""Text, figures and the page, made from arrays and frames."""
