FROM node:26-trixie-slim AS node

FROM python:3.14-slim-trixie AS build
# Node.js only fetches the browser libraries, and stays out of the final image.
RUN apt-get update && apt-get install -y --no-install-recommends libatomic1
COPY --from=node /usr/local /opt/node
ENV PATH=$PATH:/opt/node/bin
COPY . /src
RUN python -m venv /opt/glassdesk \
    && /opt/glassdesk/bin/pip install --no-cache-dir "/src[postgresql,redis,telemetry]"

FROM python:3.14-slim-trixie
# The embedded model's server needs libgomp. tini reaps the programs that tools leave behind.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data --no-create-home glassdesk \
    && install -d -o glassdesk -g glassdesk -m 700 /data
COPY --from=build /opt/glassdesk /opt/glassdesk

ENV PATH=/opt/glassdesk/bin:$PATH \
    GLASSDESK_DATA=/data \
    GLASSDESK_AGENTS=/data/agents \
    HF_HOME=/data/huggingface
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=30s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["tini", "--", "glassdesk"]
CMD ["serve", "--host", "0.0.0.0"]
