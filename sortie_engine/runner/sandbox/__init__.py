"""The sandbox: the agent, and whatever Sortie runs on the agent's files, can reach nothing else.

Start reading at `boundary.py`, which is what the rest of the runner sees.
"""

import sys

TRIAL_COMMAND = (sys.executable, "-P", "-m", f"{__name__}.trial")
