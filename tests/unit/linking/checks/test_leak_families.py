from pylinkwrap.linking.checks.leak_families import Families


def test_functions_variables_and_look_alikes():
    families = Families([("ours", ["sdk_?_dev"], [])])
    assert families.find("__ocml_sin_f32") == ("__ocml_sin_f32", "ROCm's device libraries", True)
    assert not families.find("__oclc_ISA_version").is_function and families.find("sdk_x_dev").family == "ours"
    assert [families.find(name) for name in ("__kmpc_fork_call", "my__nv_sin", "sdk_xy_dev")] == [None] * 3
