"""The command line as a sweep runs it. It exits once the sweep has gone, however that ended."""

import os
import threading

from factored_abs.cli import main, status


def _exit_with_the_sweep() -> None:
    os.read(0, 1)  # The sweep holds the other end of this pipe, and never writes to it.
    os._exit(status.INTERRUPTED)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_the_sweep, daemon=True).start()
    main()
