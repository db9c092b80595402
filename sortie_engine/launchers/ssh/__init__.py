"""Runs on SSH hosts. asyncssh is slow to import, so that waits until a host is used."""

from sortie_engine.launchers.ssh.launcher import PersistentConnections, SshLauncher

__all__ = ["PersistentConnections", "SshLauncher"]
