#!/bin/sh
# Kill a worker with SIGKILL, and start it again on the same disk.
# Usage: kill.sh [SERVICE] [SECONDS]
set -eu
cd "$(dirname "$0")/../.."
service=${1:-worker-1}

docker compose kill --signal SIGKILL "$service"
sleep "${2:-10}"
docker compose start "$service"
