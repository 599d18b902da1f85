FROM python:3.11-slim

# MALLOC_ARENA_MAX: with a heap for each thread, what one frees is no use to the next.
ENV PYTHONUNBUFFERED=1 \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    ORT_DISABLE_TELEMETRY=1 \
    MALLOC_ARENA_MAX=1 \
    DISTILL_DATA=/data

WORKDIR /app

# The CPU build first, or pip would take the CUDA one of several gigabytes.
RUN pip install torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
COPY requirements.txt ./
RUN pip install -r requirements.txt

COPY . .
# COPY keeps each file's mode, and after a checkout with umask 077 only root could read them.
# The compiler is for the native runtime, whose build may fail in silence, so its import is tried.
RUN chmod -R a+rX . \
    && apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && pip install --no-deps . \
    && python -I -c "import distill.backends.native._core" \
    && apt-get purge --yes --auto-remove gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* build \
    && useradd --uid 10001 --create-home distill \
    && install --directory --owner distill /data

USER 10001
VOLUME /data
EXPOSE 8000

# Kubernetes sets DISTILL_PORT=tcp://... for a Service named distill. The server ignores that too.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import os, httpx; port = os.getenv('DISTILL_PORT', '').strip(); httpx.get('http://127.0.0.1:%s/ready' % (port if port.isdigit() else 8000), trust_env=False).raise_for_status()"]

# This refuses to start without DISTILL_TOKEN, or DISTILL_OPEN=1.
CMD ["gp-distill", "serve", "--host", "0.0.0.0"]
