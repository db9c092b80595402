"""`python -m sortie_engine.runner FOLDER`: a fork server whose runners keep pid files in FOLDER."""

import sys
from pathlib import Path

from sortie_engine.runner.process.fork_server import serve

serve(Path(sys.argv[1]))
