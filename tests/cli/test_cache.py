from seldet.cli.main import main


def test_cache_prints_size_and_clear_preserves_user_files(seldet, files, capsys):
    seldet("propose", files.write_image("a.png"), "--cache", files.root)
    assert main(["cache", "--cache", str(files.root)]) == 0
    assert f"{files.root}: 0.0 MB in 1 entries, limit 20.0 GB" in capsys.readouterr().out
    assert main(["cache", "--clear", "--cache", str(files.root)]) == 0
    assert " 0 entries" in capsys.readouterr().out
    assert [path.name for path in files.root.rglob("*") if path.is_file()] == ["a.png"]
