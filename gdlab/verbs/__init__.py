"""The verbs, a file each, with their results."""
