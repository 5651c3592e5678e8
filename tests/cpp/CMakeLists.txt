find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(kvfork_tests ${sources})
kvfork_compile_options(kvfork_tests)
# The library is optimised; the tests themselves only need to compile quickly.
target_compile_options(kvfork_tests PRIVATE -O1)
target_include_directories(kvfork_tests PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/src")
target_compile_definitions(kvfork_tests PRIVATE KVFORK_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
target_link_libraries(kvfork_tests PRIVATE kvfork GTest::gmock GTest::gtest_main)
add_test(NAME kvfork_tests COMMAND kvfork_tests --gtest_brief=1)

add_test(NAME wide_kernels_share_no_symbols
         COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}"
                 "-DOBJECTS=$<JOIN:$<TARGET_OBJECTS:kvfork_kernels>,|>"
                 -P "${CMAKE_CURRENT_SOURCE_DIR}/kernels/no_shared_symbols.cmake")
