#!/bin/sh
# Kill a worker, empty its state folder, and start it again: it restores from the changelogs.
# Usage: wipe.sh [SERVICE]
set -eu
cd "$(dirname "$0")/../.."
service=${1:-worker-1}
case $service in
worker-*) ;;
*) echo "Only a worker's disk can be wiped without loss, not that of $service." >&2 && exit 2 ;;
esac

docker compose kill --signal SIGKILL "$service"
# A one-off container of the service shares its volume.
docker compose run --rm --no-deps "$service" rm -rf /data/state
docker compose start "$service"
