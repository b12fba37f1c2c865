#!/bin/sh
# Builds a release and announces it, and announces it no second time after a crash.
#
#   CRASH=1 onward run release-1 -- examples/release.sh    # killed just after the announcement
#   onward run release-1 -- examples/release.sh            # the same version, and no second announcement
set -eu

# A step's output is recorded, so a later run gets this version and not a new one.
version=$(onward step "choose a version" -- date +%Y%m%d.%H%M%S)
export version

onward step build -- sh -c 'echo "release $version" > "release-$version.txt"; echo "Built $version"'
onward note --next "Announce $version"

# An effect gets a key to leave in the outside world, by which its check can find it.
onward step announce --check 'grep -qs "$ONWARD_EFFECT_KEY" announcements.txt || exit 1' -- sh -c '
    echo "Version $version is out ($ONWARD_EFFECT_KEY)" >> announcements.txt
    if [ -n "${CRASH-}" ]; then kill -KILL 0; fi'

echo "Released $version"
