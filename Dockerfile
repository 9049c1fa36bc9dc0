FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_COMPILE_BYTECODE=1
WORKDIR /src
COPY . .
RUN uv venv /opt/meterstream && uv pip install --python /opt/meterstream ".[lake,postgres]"

# There is no Java in here, so give every command a --broker.
FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home meterstream && install -d -o meterstream /data
COPY --from=build /opt/meterstream /opt/meterstream
ENV PATH=/opt/meterstream/bin:$PATH
USER 10001
WORKDIR /data
CMD ["meterstream", "--help"]
