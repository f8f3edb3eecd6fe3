# From the project's root: docker build -f docker/Dockerfile -t dbmcp .
FROM python:3.15 AS build
# [chart] adds charts, [duckdb] DuckDB and data files, and [trino] Trino, which needs the C compiler that the slim image lacks.
ARG EXTRAS=""
COPY . /src
# seed.py needs SQLAlchemy's asyncio extra.
RUN python -m venv --without-pip /opt/dbmcp \
 && pip --python /opt/dbmcp/bin/python install --no-cache-dir "/src${EXTRAS}" "sqlalchemy[asyncio]"

FROM python:3.15-slim
# The `ssh` setting runs OpenSSH's client.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends openssh-client \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home dbmcp \
 && install -d -o dbmcp -g dbmcp /data
COPY --from=build /opt/dbmcp /opt/dbmcp
# On this address the server starts only with DBMCP_TOKEN, roles or OAuth.
ENV PATH=/opt/dbmcp/bin:$PATH DBMCP_TRANSPORT=http DBMCP_HOST=0.0.0.0 DBMCP_PORT=8000
USER 10001
WORKDIR /data
EXPOSE 8000
HEALTHCHECK --interval=15s --start-period=10s CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['DBMCP_PORT']), timeout=5); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["dbmcp"]
CMD ["serve"]
