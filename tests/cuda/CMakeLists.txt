# The tests that need the stand-in's controls. The conformance suite is in tests/cpp.
if(NOT TARGET GTest::gmock)
  find_package(GTest REQUIRED)
endif()

function(kvfork_cuda_tests name library pattern)
  file(GLOB sources CONFIGURE_DEPENDS ${pattern})
  add_executable(${name} ${sources})
  kvfork_compile_options(${name})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/tests/cpp" "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(${name} PRIVATE ${library} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

kvfork_cuda_tests(kvfork_stand_in_tests kvfork_stand_in stand_in/*_test.cpp)
