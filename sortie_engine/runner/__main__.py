"""`python -m sortie_engine.runner FOLDER`: a keeper whose runners show their presence in FOLDER."""

import sys
from pathlib import Path

from sortie_engine.runner.process.fork_server import keep

keep(Path(sys.argv[1]))
