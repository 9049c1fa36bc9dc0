#!/bin/sh
# Kill Kafka with SIGKILL, and start it again on the same data.
# Usage: restart-broker.sh [SECONDS]
exec "$(dirname "$0")/kill.sh" kafka "${1:-10}"
