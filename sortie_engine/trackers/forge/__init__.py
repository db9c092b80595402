"""Code shared by the forges, whose states are labels. GitHub and Gitea also share most JSON."""
