"""`python -m sortie_engine.runner FOLDER`: a keeper whose runners show their presence in FOLDER."""

import sys
from pathlib import Path

from sortie_engine.runner.process.fork_server import serve

serve(Path(sys.argv[1]))
