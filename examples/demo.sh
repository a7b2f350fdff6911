# Trains on a small synthetic graph, then forecasts and reviews a week of it. Run it in a clone, with the commands installed.
set -e
stoke-prep build --dataset demo --strategy wide --overwrite
stoke-train --shards artifacts/demo --preset fast --out artifacts/runs/demo --overwrite
python examples/demo_events.py artifacts/synthetic-events.csv
stoke-forecast artifacts/synthetic-events.csv --ahead 7 --html artifacts/synthetic-report.html
stoke-review artifacts/synthetic-events.csv --top 5
