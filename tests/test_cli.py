from support import data_path

from svmqp.cli import main


def test_demo(capsys):
    assert main(["demo"]) == 0
    assert "48.8757257145   48.8757257145" in capsys.readouterr().out


def test_solve(capsys):
    assert main(["solve", str(data_path("australian")), "-C", "1"]) == 0
    assert "200.643466963" in capsys.readouterr().out
