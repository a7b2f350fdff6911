"""Six facts, and ways to write them as people's files have them and to read them back."""

from datetime import UTC, datetime

from stoke_read.options import ReadOptions
from stoke_read.reading import read_graph
from stoke_read.sources import find_source

DAYS = ["2022-05-01", "2022-05-02", "2022-05-17", "2022-06-04", "2022-06-21", "2023-02-09"]
CAST = [(0, 0, 1), (1, 1, 2), (2, 0, 0), (0, 1, 3), (3, 0, 1), (1, 0, 0)]
NAMES = [
    (["Ana", "Bo", "Cy", "Di"][s], ["meets", "pays"][r], ["Ana", "Bo", "Cy", "Di"][o], t)
    for (s, r, o), t in zip(CAST, DAYS, strict=True)
]
IDS = [(str(21 + s), str(7 + r), str(21 + o), t) for (s, r, o), t in zip(CAST, DAYS, strict=True)]
EDGES = [(s, "links to", o, t) for s, _, o, t in NAMES]
HEADER = "subject,relation,object,time\n"


def text(row, facts=NAMES):
    """A line for each fact. `d` is its time at 13:05, and `u` that as a Unix time."""
    moments = [datetime.fromisoformat(fact[3] + "T13:05").replace(tzinfo=UTC) for fact in facts]
    return "".join(
        row.format(s=s, r=r, o=o, t=t, d=d, u=int(d.timestamp()), n=n) + "\n"
        for n, ((s, r, o, t), d) in enumerate(zip(facts, moments, strict=True), 1)
    )


def facts_of(given, **form):
    graph = read_graph(find_source(given), ReadOptions(**form))
    spell, rows = graph.time.label, [fact for part in graph.facts.values() for fact in part.rows()]
    return [(graph.entities[s], graph.relations[r], graph.entities[o], spell(t)) for s, r, o, t in rows]
