# The paper's method on a small synthetic graph, with no download. Run it in a clone, with the commands installed.
set -e
stoke-prep build --dataset demo --overwrite
stoke-train --shards artifacts/demo --preset mini --out artifacts/runs/demo --overwrite
python examples/demo_events.py artifacts/synthetic-events.csv
echo
echo "Whom did Avelania accuse on 13 March 2024? The answer, Galvmark, is a test fact, which the model has not seen."
stoke-predict --run artifacts/runs/demo --context train --top 3 --explain Avelania Accuse "?" 2024-03-13
