# A project of its own, because every object in it needs Clang's instrumentation. scripts/fuzz.sh
# builds and runs it.
cmake_minimum_required(VERSION 3.22)
project(kvfork_fuzz LANGUAGES CXX)

add_compile_options(-O1 -gline-tables-only -fno-omit-frame-pointer -fno-sanitize-recover=all
                    -fsanitize=fuzzer-no-link,address,undefined)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(-fsanitize=fuzzer,address,undefined)

set(CMAKE_OPTIMIZE_DEPENDENCIES ON)  # The parsers need the kernels' headers, but not their objects.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
get_filename_component(root ../.. ABSOLUTE)
add_subdirectory("${root}" kvfork EXCLUDE_FROM_ALL)

add_library(harness OBJECT harness.cpp)
kvfork_compile_options(harness)
target_include_directories(harness PUBLIC "${root}/include" "${root}/src" "${root}/tests/cpp")
target_compile_definitions(harness PUBLIC KVFORK_TEST_DATA="${root}/tests/data")

# kvfork_fuzzer(<name> [<layer above formats> ...])
function(kvfork_fuzzer name)
  add_executable(fuzz_${name} ${name}.cpp)
  kvfork_compile_options(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE harness)
  foreach(layer base tensor formats ${ARGN})
    target_sources(fuzz_${name} PRIVATE $<TARGET_OBJECTS:kvfork_${layer}>)
  endforeach()
endfunction()

kvfork_fuzzer(weights)
kvfork_fuzzer(configs adapters model blocks families)
kvfork_fuzzer(gguf gguf adapters model blocks families)
kvfork_fuzzer(prefixes store)
