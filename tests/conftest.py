import pytest
import torch
from hypothesis import HealthCheck, settings

REQUIRED = ("tests", "torch", "kornia", "numba")  # As prefixes.

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """GPU machines seldom have every peer and extra, so ``-m cuda`` skips the modules that need a missing one."""
    report = yield
    if report.failed and collector.config.getoption("markexpr") == "cuda":
        missing = report.call.excinfo.value.__cause__
        if isinstance(missing, ModuleNotFoundError) and not (missing.name or "").startswith(REQUIRED):
            report.outcome, report.longrepr = "skipped", (str(collector.path), 1, f"Skipped: {missing}")
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def registered():
    from tests.metrics.own_measures import FBeta, Kappa
    from torchseg_metrics import register
    from torchseg_metrics.metrics import MEASURES, METRICS

    yield register(FBeta), register(Kappa), register(FBeta(beta=2), "f2")
    for key in ("own_f", "own_kappa", "f2"):
        del MEASURES[key], METRICS[key]
