# From the project's root: docker build -f deploy/Dockerfile -t lifelong-dask .
FROM python:3.13-slim

# LightGBM needs OpenMP, and Arrow the zone files.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 tzdata && rm -r /var/lib/apt/lists

COPY pyproject.toml constraints.txt README.md /src/
COPY lifelong_dask /src/lifelong_dask
COPY flows /src/flows
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[examples,s3]" \
    && rm -r /src \
    && useradd --create-home --uid 1000 lifelong \
    && install -d -o lifelong /data /data/inbox /home/lifelong/.prefect

# A Dask worker that pauses for lack of memory never resumes.
ENV LIFELONG_HOME=/data/cache \
    NUMBA_CACHE_DIR=/data/compiled \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=False \
    DASK_DISTRIBUTED__P2P__COMM__BUFFER="32 MiB" \
    DASK_DISTRIBUTED__P2P__STORAGE__BUFFER="32 MiB" \
    MALLOC_ARENA_MAX=1 \
    OPENBLAS_NUM_THREADS=1
# Kubernetes can check only a numeric user for being no root.
USER 1000
WORKDIR /data
CMD ["lifelong", "--help"]
