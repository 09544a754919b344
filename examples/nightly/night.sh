#!/bin/sh
# One night: sort the tickets that are new or changed, and write them back. Needs DB_URL and a model's key.
# It prints nothing unless something went wrong, so cron mails only then.
set -e
agentnb run "$(dirname "$0")/triage.json" --trust --lock --budget "${BUDGET:-5}" --quiet > /dev/null
agentnb prune --keep 2 --days "${KEEP_DAYS:-14}" --replies > /dev/null
