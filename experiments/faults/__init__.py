"""Faults planted in five models, and healthy runs that look odd."""
