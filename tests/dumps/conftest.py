import pytest

from tests.dumps.device import save_model


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("dumped") / "model.onnx")
