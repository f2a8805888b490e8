import json
from dataclasses import replace

from seldet import Detector, __version__
from seldet.cli.main import main


def test_info_prints_classes_thresholds_and_validation_metrics(demo_run, tmp_path, capsys):
    model, model_path = Detector.load(demo_run.model), tmp_path / "model.h5"
    metadata = model.training | {"held_out": ["a", "b"], "held_out_ap": {"cat": 0.5}, "fingerprints": "long"}
    replace(model, training=metadata).save(model_path)
    assert main(["info", str(model_path)]) == 0
    stdout = capsys.readouterr().out
    assert ["cat", f"{model.thresholds['cat']:.3f}", "0.500"] in [
        line.split() for line in stdout.splitlines()
    ]
    assert f"seldet {__version__}, with the default preset" in stdout and "2 validation images" in stdout
    assert main(["info", str(model_path), "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["thresholds"] == model.thresholds and "fingerprints" not in record


def test_info_prints_cross_validated_map(demo_run, tmp_path, capsys):
    model, model_path = Detector.load(demo_run.model), tmp_path / "model.h5"
    record = model.training["cross_validation"] | {"map": 0.5, "map_interval": [0.25, 0.75], "images": 1200}
    replace(model, training=model.training | {"cross_validation": record}).save(model_path)
    assert main(["info", str(model_path)]) == 0
    assert "mAP (voc07): 0.500, 95% interval 0.250 to 0.750 (images: 1,200)" in capsys.readouterr().out
