FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/onward \
    && /opt/onward/bin/pip install --no-cache-dir --constraint constraints.txt '.[s3]'

FROM python:3.13-slim
RUN useradd --uid 10001 onward && install --directory --owner onward --mode 700 /data
COPY --from=build /opt/onward /opt/onward
ENV PATH=/opt/onward/bin:$PATH ONWARD_HOME=/data ONWARD_HOST=0.0.0.0 ONWARD_LOG_FORMAT=json
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=8s --start-period=30s \
    CMD ["python", "-c", "import os, urllib.request as r; r.urlopen('http://127.0.0.1:%s/ready' % os.getenv('ONWARD_PORT', 8000))"]
ENTRYPOINT ["onward"]
CMD ["serve"]
