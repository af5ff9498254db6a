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
endfunction()

if(PYLINKWRAP_OPTIONS)
  pylinkwrap_add_options()
endif()
