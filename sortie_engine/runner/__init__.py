"""The runner: carries out one job on one machine, with its workspace, hooks and agent.

It decides nothing, and asks the service for each next step. Start reading at `job.py`.
"""
