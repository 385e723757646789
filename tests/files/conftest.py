import pytest

import svmqp


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "data.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return svmqp.read_data(path, **options)

    return write_and_read
