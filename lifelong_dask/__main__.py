"""`python -m lifelong_dask` is the `lifelong` command."""

from lifelong_dask.app.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
