import pytest
from unit_values import inputs_of, link_in

from pylinkwrap.producers.base import embedded_code
from pylinkwrap.runtimes.table import users_variables
from pylinkwrap.shared_libraries.contents import summarise_object
from pylinkwrap.shared_libraries.identity import is_empty


def code_of(project, name):
    (code,) = embedded_code(inputs_of(project / name).objects, lazy=False)
    return code


@pytest.mark.parametrize("flags", [("-g",), ("-g", "-foffload-lto")])
def test_the_fingerprint_changes_with_the_device_code_alone(project, flags):
    def of(value, comment):
        source = f"int f(void) {{ return {value}; }} /* {comment} */"
        code = code_of(project, project.device_function("f", source, *flags))
        return summarise_object(code, link_in(project.folder)).content_hash

    assert of(1, "before") == of(1, "after") != of(2, "after")


def test_a_file_of_host_code_is_empty(project):
    host_only = project.device_function("h", "")
    assert is_empty(code_of(project, host_only)) and not is_empty(code_of(project, project.kernel("k", 1)))


def test_state_is_the_users_mutable_variables(project):
    declarations = "int solver_exec_mode, my_kernel_environment; const int fixed = 1;"
    code = code_of(project, project.kernel("k", "solver_exec_mode + fixed", declarations))
    assert sorted(users_variables(code)) == ["my_kernel_environment", "solver_exec_mode"]
