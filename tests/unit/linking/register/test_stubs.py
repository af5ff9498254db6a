from hypothesis import given
from hypothesis import strategies as st

from pylinkwrap.linking.register.stubs import c_string


@given(st.text())
def test_any_name_stays_text_in_c(name):
    literal = c_string(name)
    assert literal[1:-1].replace("\\", "").isalnum() or not name
    assert literal[1:-1].encode().decode("unicode_escape").encode("latin-1") == name.encode()
