"""gdlab beside its peers. `python -m experiments.bench --help` lists the choices."""
