set(KVFORK_TEST_FILES "*_test.cpp" CACHE STRING "Patterns of the test files to build")
set(KVFORK_GOOGLETEST_SOURCE "" CACHE PATH "GoogleTest's source, to build in place of the system's")

if(KVFORK_GOOGLETEST_SOURCE)
  add_subdirectory("${KVFORK_GOOGLETEST_SOURCE}" googletest EXCLUDE_FROM_ALL)
  foreach(library gtest gtest_main gmock)
    target_compile_options(${library} PRIVATE -O0)  # It only needs to compile quickly.
  endforeach()
else()
  find_package(GTest REQUIRED)
endif()

function(kvfork_test_options target)
  kvfork_compile_options(${target})
  kvfork_compile_together(${target})
  # A folder at a time, so that a file's own names need differ only from its neighbours'.
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(files ${target} SOURCES)
  foreach(file IN LISTS files)
    string(REGEX REPLACE ".*/([^/]+)/[^/]+$" "\\1" folder "${file}")
    set_source_files_properties("${file}" PROPERTIES UNITY_GROUP "${folder}")
  endforeach()
  # The library is optimised; the tests themselves only need to compile quickly.
  target_compile_options(${target} PRIVATE -O1)
  target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/src")
  target_compile_definitions(${target} PRIVATE KVFORK_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  target_link_libraries(${target} PRIVATE kvfork GTest::gmock)
endfunction()

# In shards, so that ctest can use every core.
function(kvfork_add_tests program)
  set(shards 8)
  foreach(number RANGE 1 ${shards})
    math(EXPR index "${number} - 1")
    add_test(NAME ${program}_${number} COMMAND ${program} --gtest_brief=1)
    # Most tests take "auto" to be the processor. scripts/test-cuda.sh runs the suite on a card.
    set_tests_properties(${program}_${number} PROPERTIES
      ENVIRONMENT "CUDA_VISIBLE_DEVICES=;GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index}")
  endforeach()
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${KVFORK_TEST_FILES})
add_executable(kvfork_tests ${sources})
kvfork_test_options(kvfork_tests)
target_link_libraries(kvfork_tests PRIVATE GTest::gtest_main)
if(sources MATCHES "/tests/cpp/conformance/")
  file(GLOB harness CONFIGURE_DEPENDS conformance/harness/*.cpp)
  add_library(kvfork_harness OBJECT ${harness})
  kvfork_test_options(kvfork_harness)
  target_link_libraries(kvfork_tests PRIVATE kvfork_harness)
endif()
kvfork_add_tests(kvfork_tests)

add_library(kvfork_amx_stand_in OBJECT amx_stand_in/code_path.cpp amx_stand_in/tile_registers.cpp)
kvfork_test_options(kvfork_amx_stand_in)
# Its vectors are wider than the instruction set's, and never cross into another file.
set(options -O2 -Wno-psabi)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND options -mavx2 -mfma)
endif()
set_property(SOURCE amx_stand_in/tile_registers.cpp PROPERTY COMPILE_OPTIONS ${options})
target_link_libraries(kvfork_tests PRIVATE kvfork_amx_stand_in)

add_test(NAME wide_kernels_share_no_symbols
         COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}"
                 "-DOBJECTS=$<JOIN:$<TARGET_OBJECTS:kvfork_kernels>,|>"
                 -P "${CMAKE_CURRENT_SOURCE_DIR}/kernels/no_shared_symbols.cmake")

if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(allocation)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    add_subdirectory(amx_traps)
  endif()
endif()
