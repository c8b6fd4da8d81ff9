"""The process of the `feasym` command."""

import atexit
import gc


def run() -> None:
    # Searching the libraries' objects for cycles, as they load and again at exit, takes a quarter of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from feasym._cli import main

    main()


if __name__ == "__main__":
    run()
