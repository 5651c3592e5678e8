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

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${KVFORK_TEST_FILES})
if(sources MATCHES "/tests/cpp/conformance/")
  file(GLOB harness CONFIGURE_DEPENDS conformance/harness/*.cpp)
  list(APPEND sources ${harness})
endif()
add_executable(kvfork_tests ${sources})
kvfork_compile_options(kvfork_tests)
# The library is optimised; the tests themselves only need to compile quickly.
target_compile_options(kvfork_tests PRIVATE -O1)
target_include_directories(kvfork_tests PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/src")
target_compile_definitions(kvfork_tests PRIVATE KVFORK_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
target_link_libraries(kvfork_tests PRIVATE kvfork GTest::gmock GTest::gtest_main)
add_test(NAME kvfork_tests COMMAND kvfork_tests --gtest_brief=1)
# Most of these tests take "auto" to be the processor. scripts/test-cuda.sh runs the suite on a card.
set_tests_properties(kvfork_tests PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=)

add_test(NAME wide_kernels_share_no_symbols
         COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}"
                 "-DOBJECTS=$<JOIN:$<TARGET_OBJECTS:kvfork_kernels>,|>"
                 -P "${CMAKE_CURRENT_SOURCE_DIR}/kernels/no_shared_symbols.cmake")

if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(allocation)
endif()
