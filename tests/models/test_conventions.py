import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from upcvx import models

EXEMPT = {
    "MultiGraphPropagation": {
        "check_classifiers_classes": "-1 marks an unlabelled sample, as in LabelSpreading"
    }
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [getattr(models, name)() for name in models.__all__],
    expected_failed_checks=lambda model: EXEMPT.get(type(model).__name__, {}),
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
