import json
import subprocess
import sys

import pytest
from seldet import Detector
from seldet.detector.stages import STAGE_TYPES

# The cache versions are incremented before the stages are imported, as an edit of the source would do.
DETECTION_SCRIPT = """
import json, sys
from seldet.features import extractors, hog
from seldet.features.network import pooling

extractors.WORDS_CACHE_VERSION += 1
hog.HOG_CACHE_VERSION += 1
pooling.NETWORK_CACHE_VERSION += 1
assert "seldet.detector.stages" not in sys.modules

from seldet import Detector
from seldet.detector.stages import STAGE_TYPES

model = Detector.load(sys.argv[1])
print(json.dumps({
    "scores": model.detect(sys.argv[2], 0, jobs=1).scores.tolist(),
    "extractor_digests": [stage.extractor.digest for stage in model.pipeline.cascade.stages],
    "stage_versions": {kind: stage_type.version for kind, stage_type in STAGE_TYPES.items()},
    "modules": list(sys.modules),
}))
"""


@pytest.fixture(scope="module")
def image_path(demo_run):
    return demo_run.dataset / "JPEGImages/test-00.jpg"


@pytest.fixture(scope="module")
def subprocess_result(demo_run, image_path):
    command = [sys.executable, "-P", "-c", DETECTION_SCRIPT, demo_run.model, image_path]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def test_saved_model_loads_after_cache_version_increment(demo_run, image_path, subprocess_result):
    model = Detector.load(demo_run.model)
    assert subprocess_result["scores"] == model.detect(image_path, 0, jobs=1).scores.tolist() != []
    for stage, digest in zip(
        model.pipeline.cascade.stages, subprocess_result["extractor_digests"], strict=True
    ):
        assert digest != stage.extractor.digest  # the increment did invalidate the cached features
    expected_versions = {kind: stage_type.version for kind, stage_type in STAGE_TYPES.items()}
    assert subprocess_result["stage_versions"] == expected_versions


def test_detection_does_not_import_scikit_learn(subprocess_result):
    assert "seldet.detector.stages.tables" in subprocess_result["modules"]
    assert "sklearn" not in subprocess_result["modules"]
