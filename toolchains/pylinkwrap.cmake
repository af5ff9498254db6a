# Include this file after project() to link every later target through pylinkwrap.
find_program(PYLINKWRAP pylinkwrap REQUIRED)
if(NOT DEFINED PYLINKWRAP_OPTIONS)
  set(PYLINKWRAP_OPTIONS "" CACHE STRING "pylinkwrap's options for every link, such as --gc-kernels")
endif()

execute_process(
  COMMAND "${PYLINKWRAP}" shims
  OUTPUT_VARIABLE PYLINKWRAP_SHIMS OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
add_link_options("-B${PYLINKWRAP_SHIMS}")

# The options may be a CMake list, or be separated by spaces.
function(pylinkwrap_add_options)
  set(words "")
  foreach(item IN LISTS PYLINKWRAP_OPTIONS)
    # An item such as --keep-kernel=fill<int, char> is one option, in spite of its space.
    if(item MATCHES "^[^ ]*=" AND NOT item MATCHES "['\"]| -")
      list(APPEND words "${item}")
    else()
      separate_arguments(parts UNIX_COMMAND "${item}")
      list(APPEND words ${parts})
    endif()
  endforeach()

  # Each option has to be one word, so join "--name value" to "--name=value".
  set(options "")
  foreach(word IN LISTS words)
    if(word MATCHES "[$]")
      message(FATAL_ERROR "PYLINKWRAP_OPTIONS has a $ in ${word}, which CMake cannot pass to a link. "
                          "In a pattern, write ? for it.")
    elseif(options AND NOT word MATCHES "^-")
      string(APPEND options "=${word}")
    else()
      list(APPEND options "${word}")
    endif()
  endforeach()

  # A mistake should stop the configuration, and not every link.
  execute_process(
    COMMAND "${PYLINKWRAP}" run ${options} -- "${CMAKE_COMMAND}" -E true
    RESULT_VARIABLE status ERROR_VARIABLE message)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "PYLINKWRAP_OPTIONS is wrong: ${message}")
  endif()

  foreach(option IN LISTS options)
    # Quote the option for SHELL:, and then for the generator expression. LINKER: would split it at its commas.
    string(REGEX REPLACE "([\\\\\"' ])" "\\\\\\1" option "${option}")
    string(REPLACE ">" "$<ANGLE-R>" option "${option}")
    string(REPLACE "," "$<COMMA>" option "${option}")
    add_link_options("$<HOST_LINK:SHELL:-Xlinker --build-option=${option}>")
  endforeach()

  if("--export-device-code" IN_LIST options)
    set_property(GLOBAL PROPERTY PYLINKWRAP_EXPORTS_DEVICE_CODE TRUE)
  endif()
endfunction()

if(PYLINKWRAP_OPTIONS)
  pylinkwrap_add_options()
endif()

# Make one target with separable CUDA code leave its device link to pylinkwrap.
function(pylinkwrap_take_device_link target)
  get_target_property(type "${target}" TYPE)
  if(type MATCHES "^(EXECUTABLE|SHARED_LIBRARY|MODULE_LIBRARY)$")
    set_property(TARGET "${target}" PROPERTY CUDA_RESOLVE_DEVICE_SYMBOLS OFF)
  elseif(NOT type MATCHES "^(STATIC|OBJECT)_LIBRARY$")
    return()
  endif()

  get_property(exports GLOBAL PROPERTY PYLINKWRAP_EXPORTS_DEVICE_CODE)
  if(exports)
    # Modules that share device code need one runtime. CMake's default gives each a static copy.
    get_target_property(runtime "${target}" CUDA_RUNTIME_LIBRARY)
    if(NOT runtime STREQUAL "None")
      set_property(TARGET "${target}" PROPERTY CUDA_RUNTIME_LIBRARY Shared)
    endif()
    # From CUDA 13 on, a library hides its kernels and variables from the host code of other modules.
    set(is_cuda_13 "$<AND:$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>,$<VERSION_GREATER_EQUAL:$<CUDA_COMPILER_VERSION>,13>>")
    set_property(TARGET "${target}" APPEND PROPERTY
      COMPILE_OPTIONS "$<${is_cuda_13}:-device-entity-has-hidden-visibility=false>")
  endif()
endfunction()

# Do that for all targets of a directory and of its subdirectories.
function(pylinkwrap_take_device_links directory)
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if(NOT "CUDA" IN_LIST languages OR WIN32)
    return()
  endif()
  get_directory_property(targets DIRECTORY "${directory}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    pylinkwrap_take_device_link("${target}")
  endforeach()
  get_directory_property(subdirectories DIRECTORY "${directory}" SUBDIRECTORIES)
  foreach(subdirectory IN LISTS subdirectories)
    pylinkwrap_take_device_links("${subdirectory}")
  endforeach()
endfunction()

# Wait until the project has set its targets' properties. A subproject includes this file again.
get_property(is_planned GLOBAL PROPERTY PYLINKWRAP_TAKES_DEVICE_LINKS)
if(NOT is_planned)
  set_property(GLOBAL PROPERTY PYLINKWRAP_TAKES_DEVICE_LINKS TRUE)
  cmake_language(DEFER CALL pylinkwrap_take_device_links "${CMAKE_CURRENT_SOURCE_DIR}")
endif()
