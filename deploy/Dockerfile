# From the repository's root: docker build -f deploy/Dockerfile -t streamreg .
FROM python:3.15-slim AS base
ENV PATH=/opt/streamreg/bin:$PATH

FROM base AS build
COPY pyproject.toml constraints.txt README.md /src/
COPY streamreg /src/streamreg
RUN python -m venv /opt/streamreg \
    && /opt/streamreg/bin/pip install --no-cache-dir -c /src/constraints.txt "/src[avro,protobuf]"
COPY deploy/entrypoint.sh deploy/precompile.py /opt/streamreg/
RUN mkdir /opt/streamreg/compiled \
    && NUMBA_CACHE_DIR=/tmp/compiled sh /opt/streamreg/entrypoint.sh python /opt/streamreg/precompile.py \
    && cp -R /tmp/compiled /opt/streamreg/ \
    && chmod -R a+rX /opt/streamreg

FROM base
COPY --from=build /opt/streamreg /opt/streamreg
ENV NUMBA_CACHE_DIR=/tmp/compiled MPLCONFIGDIR=/tmp/matplotlib STREAMREG_LOG_FORMAT=json
# The only place that is written to.
VOLUME /tmp
WORKDIR /etc/streamreg
USER 10001:10001
EXPOSE 8080
ENTRYPOINT ["sh", "/opt/streamreg/entrypoint.sh", "streamreg"]
CMD ["run"]
