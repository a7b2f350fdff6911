"""Small files in TGB's layouts, which py-tgb reads from a folder of the test's own."""

from pathlib import Path


def tgb_folder(tmp_path, monkeypatch):
    """py-tgb will look for its datasets there. It cannot download any."""

    def offline(*arguments, **options):
        raise ConnectionError("offline")

    monkeypatch.setattr("tgb.linkproppred.dataset.PROJ_DIR", f"{tmp_path}/")
    monkeypatch.setattr("requests.get", offline)
    return Path(tmp_path, "datasets")


def write_edge_list(folder, name, events):
    """`events` are (subject, relation, object, time), all numbers."""
    version = "_v2" if name == "tgbl-wiki" else ""
    path = folder / name.replace("-", "_") / f"{name}_edgelist{version}.csv"
    path.parent.mkdir(parents=True)
    if name.startswith("tkgl"):
        lines = ["timestamp,head,tail,relation_type", *(f"{t},{s},{o},{r}" for s, r, o, t in events)]
    else:
        lines = ["user_id,item_id,timestamp,state_label,features", *(f"{s},{o},{t},0,0.5" for s, _, o, t in events)]
    path.write_text("\n".join(lines) + "\n")
    return path
