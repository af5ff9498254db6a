# include() this after project() to link every later target through pylinkwrap.
find_program(PYLINKWRAP pylinkwrap REQUIRED)
execute_process(
  COMMAND "${PYLINKWRAP}" shims
  OUTPUT_VARIABLE PYLINKWRAP_SHIMS OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
add_link_options("-B${PYLINKWRAP_SHIMS}")
