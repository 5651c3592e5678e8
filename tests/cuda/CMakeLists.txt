# The tests that need the stand-in's controls. The conformance suite is in tests/cpp.
if(NOT TARGET GTest::gmock)
  find_package(GTest REQUIRED)
endif()

add_executable(kvfork_stand_in_tests stand_in/stand_in_test.cpp)
kvfork_compile_cuda(kvfork_stand_in_tests)
target_link_libraries(kvfork_stand_in_tests PRIVATE kvfork_stand_in)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(kvfork_cuda_tests ${sources})
target_compile_options(kvfork_cuda_tests PRIVATE -O0)  # They only need to compile quickly.
target_include_directories(kvfork_cuda_tests PRIVATE
  stand_in/include "${PROJECT_SOURCE_DIR}/tests/cpp" "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(kvfork_cuda_tests PRIVATE kvfork)

foreach(tests kvfork_stand_in_tests kvfork_cuda_tests)
  kvfork_compile_options(${tests})
  target_link_libraries(${tests} PRIVATE GTest::gmock GTest::gtest_main)
  add_test(NAME ${tests} COMMAND ${tests} --gtest_brief=1)
endforeach()
