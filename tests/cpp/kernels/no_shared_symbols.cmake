# Fails if an object file that was compiled for a wide instruction set exports anything but its
# table. The linker keeps one copy of an inline function, and could hand the wide one to a narrow
# processor.
#
#   cmake -DNM=nm "-DOBJECTS=avx2.cpp.o|avx512.cpp.o" -P no_shared_symbols.cmake
string(REPLACE "|" ";" objects "${OBJECTS}")
list(FILTER objects INCLUDE REGEX "(amx|avx|neon)[^/]*$")
if(NOT objects)
  message(FATAL_ERROR "OBJECTS names no AVX or NEON object file: ${OBJECTS}")
endif()

set(table "_ZN6kvfork7kernels[0-9]+k(Amx|Avx|Neon)[A-Za-z0-9]*KernelsE")
foreach(object IN LISTS objects)
  execute_process(
    COMMAND "${NM}" --defined-only --extern-only --portability "${object}"
    OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  if(NOT listing MATCHES "${table}")
    message(FATAL_ERROR "${object} does not export a table of kernels.")
  endif()
  string(REGEX MATCHALL "[^\n]+" symbols "${listing}")
  # The unwinder and the address sanitiser add data of their own, which holds no instructions.
  list(FILTER symbols EXCLUDE REGEX "${table}|^DW\\.ref\\.|^_+asan_globals_registered")
  if(symbols)
    list(JOIN symbols "\n  " symbols)
    message(FATAL_ERROR "${object} shares code with other files:\n  ${symbols}\n"
                        "Make it a template over the Isa, or use a builtin in its place.")
  endif()
endforeach()
