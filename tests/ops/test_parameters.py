import pytest

from tuner import TunerError
from tuner.ops.parameters import type_name


@pytest.mark.parametrize(
    ("given", "name"), [("INT8", "qasymm8_signed"), (" Float16", "f16"), ("F32", "f32"), ("B", "qasymm8")]
)
def test_a_data_type_goes_by_our_name_or_numpys(given, name):
    assert type_name(given) == name


@pytest.mark.parametrize("given", ["i8", "f16,,", "f16,(", "(-1,)f4"])
def test_any_other_name_is_refused_with_the_choices(given):
    with pytest.raises(TunerError, match="use one of"):
        type_name(given)
