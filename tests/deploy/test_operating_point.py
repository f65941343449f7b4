"""An export stores the criterion that set its threshold."""

import json

import pytest

import osr_bench
from osr_bench.cli.main import main


def get_calibration(directory, **options):
    return osr_bench.load(directory, trust="harness", **options).calibration


@pytest.fixture(scope="module")
def export(job, tmp_path_factory):
    directory = tmp_path_factory.mktemp("operating_point") / "export"
    main(["export", str(job), str(directory), "--trust", "harness", "--accept", "0.6", "--confidence", "0.8"])
    return directory


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"accept": 0.6, "confidence": 0.8}),
        ({"confidence": 0.5}, {"accept": 0.6, "confidence": 0.5}),
        ({"fpr": 0.4}, {"fpr": 0.4}),
        ({"accept": 0.7}, {"accept": 0.7}),
    ],
)
def test_stored_operating_point_applies_unless_replaced(job, export, options, expected):
    assert get_calibration(export, **options) == get_calibration(job, **expected)


def test_predict_command_uses_the_stored_operating_point(export, photos, capsys):
    main(["predict", str(export), str(photos.images / "other"), "--trust", "harness"])
    assert "at least 0.6 of the knowns, with confidence 0.8" in capsys.readouterr().err


def test_export_stores_the_last_calibration(export, tmp_path):
    classifier = osr_bench.load(export, trust="harness")
    classifier.calibrate(fpr=0.4)
    classifier.export(tmp_path / "second")
    assert get_calibration(tmp_path / "second") == classifier.calibration


def test_export_without_an_operating_point_uses_the_default(job, tmp_path):
    osr_bench.load(job, trust="harness").export(tmp_path / "export")
    manifest = json.loads((file := tmp_path / "export" / "export.json").read_text())
    assert set(manifest["classifier"].pop("operating_point").values()) == {None}
    file.write_text(json.dumps(manifest))
    assert get_calibration(tmp_path / "export") == get_calibration(job)
