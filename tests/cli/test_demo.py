def test_demo_reaches_high_map_and_writes_outputs(seldet, tmp_path):
    cli_result = seldet("demo", "-o", tmp_path)
    (map_line,) = (line for line in cli_result.output.splitlines() if line.startswith("mAP (voc07)"))
    assert cli_result.status == 0 and float(map_line.split()[-1]) > 0.8
    assert len(list(tmp_path.glob("detections/*.jpg"))) == 12 and (tmp_path / "report.html").exists()
