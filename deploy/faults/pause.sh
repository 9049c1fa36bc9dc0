#!/bin/sh
# Freeze a service. A worker loses its partitions after 6 s, and is fenced when it wakes.
# Usage: pause.sh [SERVICE] [SECONDS]
set -eu
cd "$(dirname "$0")/../.."
service=${1:-worker-1}

docker compose pause "$service"
trap 'docker compose unpause "$service"' EXIT
trap 'exit 130' INT TERM
sleep "${2:-15}"
