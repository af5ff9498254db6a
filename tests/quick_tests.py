"""The tests of `tox -e quick`: all unit tests, and one or two cheap links for each feature.

When you add a feature, add its most telling test here. Give the parameters of one case, or none to get every case.
"""

QUICK_TESTS = (
    # Ways to call pylinkwrap, and the host's command line
    "commands/test_commands.py::test_archives_show_their_fat_members",
    "commands/test_run.py::test_a_linkers_own_line",
    "library/test_library.py::test_a_link_returns_its_output_and_prints_nothing",
    "drop_in/test_accepted_command_lines.py::test_a_map_may_go_to_a_pipe",
    "drop_in/test_build_systems.py::test_the_installed_cmake_file",
    "commands/test_dry_run.py::test_an_image_that_needs_libraries_which_the_line_lacks",
    "extending/test_new_producer_and_runtime.py::test_a_toy_producer_and_a_toy_runtime",
    "drop_in/test_llvm_wrapper_options.py::test_an_option_changes_the_commands[--compression-level=3 --compress]",
    "drop_in/test_shim_recursion.py::test_copies_of_the_shims_without_their_marker[gcc]",
    "commands/test_explain_and_reproduce.py::test_a_reproduce_archive_replays_elsewhere[gcc]",
    "commands/test_explain_and_reproduce.py::test_explain",
    "drop_in/test_toolchain_choice.py::test_the_clang_that_calls_us_is_followed",
    "drop_in/test_entry_points.py::test_shims_serve_every_driver_and_linker[gcc-gold]",
    # Archives, symbols and inputs
    "symbol_resolution/test_archives.py::test_a_device_only_reference_pulls_a_member_that_the_host_leaves",
    "symbol_resolution/test_archives.py::test_only_taken_members_are_linked[rcsT-mold]",
    "symbol_resolution/test_duplicate_kernels.py::test_a_template_in_a_namespace_that_ends_in_l_is_one_kernel",
    "drop_in/test_input_search.py::test_host_bitcode[-flto=thin-mold]",
    "openmp/test_cpu_device_libraries.py::test_a_cpu_kernel_uses_the_programs_static_library[mold-flags1]",
    "rust/test_std_offload.py::test_a_kernel_under_a_mangled_name_is_bound[mold]",
    "symbol_resolution/test_device_follows_host.py::test_of_two_weak_definitions_the_hosts_wins[gold]",
    # Checks and failures
    "checks/test_input_checks.py::test_a_kernel_without_device_code",
    "drop_in/test_system_failures.py::test_a_signal_at_each_step[device link-SIGINT]",
    "checks/test_device_symbols_on_the_host.py::test_a_leak_is_a_warning_that_names_its_user[mold]",
    "checks/test_unlinked_device_code.py::test_gccs_code_is_linked_by_its_plugin_or_refused[lld]",
    "verify/test_registered_kernels.py::test_a_missing_static_kernel[-O2-False]",
    # The cache, jobs and incremental links
    "caching/test_cache.py::test_a_host_only_change_reuses_every_image",
    "caching/test_parallel_jobs.py::test_under_make",
    "caching/test_relinking.py::test_a_relink_runs_the_host_linker_once_until_symbols_change[mold]",
    "incremental/test_cluster.py::test_a_paused_worker_gets_no_job",
    "incremental/test_partitions.py::test_archives_the_default_driver_and_the_math_library",
    # Producers and devices
    "hip/test_amdgpu_images.py::test_the_bundle_equals_the_bundlers_and_comgr_reads_it",
    "symbol_resolution/test_kernel_binding.py::test_rust_names_from_two_compilations[v0-legacy]",
    "rust/test_cargo_linker.py::test_a_fat_c_library_from_a_build_script[inside the rlib]",
    "hip/test_hip_and_cuda_registration.py::test_cubins_ptx_and_bitcode_in_one_image_with_an_archive",
    "hip/test_default_driver.py::test_a_partial_link_leaves_the_device_code_for_the_final_one",
    "hip/test_hip_programs.py::test_a_relocatable_object_under_a_plain_linker",
    "hip/test_hip_link.py::test_each_clang[22]",
    "cuda/test_nvcc_device_link.py::test_every_linker_with_garbage_collection[lld]",
    "openmp/test_amd_gpus.py::test_teams_a_call_into_an_archive_and_a_global",
    "manual_links/test_plain_device_code.py::test_a_c_host_launches_through_hip_with_a_mangled_global_and_ocml",
    "rust/test_crates.py::test_any_path_that_rust_resolves_leads_to_its_kernel[dev]",
    "sycl/test_spirv.py::test_sycl_is_registered_as_by_llvms_wrapper[mold]",
    # Shared libraries, smaller binaries and stored formats
    "shared_libraries/test_exported_device_code.py::test_a_plugin_in_python_and_dlclose[cpu]",
    "shared_libraries/test_exported_device_code.py::test_two_levels_of_libraries_share_one_counter[hip]",
    "size/test_gc_kernels.py::test_a_table_that_only_its_bounds_lead_to_and_static_namesakes[mold]",
    "size/test_offload_arch_and_size.py::test_sizes_and_what_has_grown_between_builds",
    "released/test_released_formats.py::test_shared_device_code",
    "test_random_programs.py::test_a_random_program_matches_its_reference[seed061]",
    "test_random_programs.py::test_a_random_program_matches_its_reference[seed082]",
    # Windows
    "windows/test_link_exe.py::test_default_libraries_from_directives",
    "windows/test_mingw.py::test_a_raw_line[lld]",
)


def is_quick(node_id):
    """Return whether the test with that id of pytest's belongs to the quick set."""
    name = node_id.removeprefix("tests/")
    return name.startswith("unit/") or name in QUICK_TESTS or name.partition("[")[0] in QUICK_TESTS
