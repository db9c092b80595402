# The runner's image. `sortie deploy --dry-run` writes all that it needs to sortie-deploy/runner.
FROM public.ecr.aws/docker/library/node:22-bookworm-slim

RUN apt-get update \
 && apt-get install --yes --no-install-recommends \
    ca-certificates curl git git-lfs openssh-client procps python3-venv \
 && rm -rf /var/lib/apt/lists/*

ARG PREFIX=/usr/local
ARG AGENT=@anthropic-ai/claude-code
WORKDIR /usr/src/sortie

RUN if [ -n "$AGENT" ]; then npm install --global --prefix "$PREFIX" $AGENT && npm cache clean --force; fi

COPY requirements.txt .
RUN python3 -m venv "$PREFIX/sortie" \
 && "$PREFIX/sortie/bin/pip" install --no-cache-dir --no-deps --requirement requirements.txt

COPY site site
RUN cp -R site/. "$PREFIX"/sortie/lib/python3.*/site-packages \
 && "$PREFIX/sortie/bin/python" -m compileall -q "$PREFIX"/sortie/lib/python3.*/site-packages/sortie_*

USER node
WORKDIR /home/node
ENV LANG=C.UTF-8
ENTRYPOINT ["/usr/local/sortie/bin/python", "-P", "-m", "sortie_engine.runner.task"]
