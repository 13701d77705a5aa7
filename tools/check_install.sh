#!/usr/bin/env bash
# Install the last commit as a wheel and from git, each in a new environment outside the checkout, and use it there.
# Arguments go to both runs as config keys.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

for source in wheel git; do
    "${PYTHON:-python3}" -m venv "$source"
    requirement="git+file://$project"
    if [ "$source" = wheel ]; then
        wheel/bin/pip wheel --quiet --no-deps --wheel-dir dist "$requirement"
        requirement=$(echo dist/*.whl)
    fi
    "$source/bin/pip" install --quiet "$requirement"
    "$source/bin/torchreid-occ" demo --output "$source/demo" "$@"
    people="$source/demo/generated_people"
    "$source/bin/torchreid-occ" train --config-file quick_market -s "$people" -t "$people" \
        model.name vit_tiny train.max_epoch 1 data.save_dir "$source/run" "$@"
    test -s "$source/demo/run/report.html" -a -s "$source/run/model.safetensors"
    rm -rf "$source"
    echo "The $source install works."
done
