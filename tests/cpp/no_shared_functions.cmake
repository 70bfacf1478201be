# The linker keeps one copy of each weak function, which may be the one built for the newest CPU.
execute_process(COMMAND ${NM} --demangle ${OBJECTS} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]+" shared "${symbols}")
list(FILTER shared EXCLUDE REGEX "__clang_call_terminate")
if(shared)
  message(FATAL_ERROR "Functions visible outside their instruction set: ${shared}")
endif()
