import os
import subprocess
import sys

SCRIPT = """
import signal
from sortie_engine.stores.suspension import suspension_deferred
with suspension_deferred():
    signal.raise_signal(signal.SIGTSTP)
    print("committed", flush=True)
"""


def test_ctrl_z_takes_effect_only_after_the_commit():
    command = [sys.executable, "-c", SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as child:
        _, status = os.waitpid(child.pid, os.WUNTRACED)
        child.kill()
        assert (os.WIFSTOPPED(status), child.stdout.read()) == (True, b"committed\n")
