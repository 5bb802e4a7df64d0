from tests.data.samples import isolated, log  # noqa: F401
