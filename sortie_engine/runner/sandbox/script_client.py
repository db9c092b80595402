"""`sandboxed COMMAND`, for an operator's script: asks the runner to run the command in the sandbox.

It runs by itself, with no site packages. Its first argument is the runner's socket.
"""

import json
import socket
import sys
from pathlib import Path

if __name__ == "__main__":
    if not sys.argv[2:]:
        sys.exit("usage: sandboxed COMMAND [ARGUMENT...]")
    with socket.socket(socket.AF_UNIX) as runner:
        runner.connect(sys.argv[1])
        socket.send_fds(runner, [b"."], [0, 1, 2])
        runner.sendall(json.dumps([sys.argv[2:], str(Path.cwd())]).encode())
        runner.shutdown(socket.SHUT_WR)
        sys.exit(int(runner.recv(16) or 1))
