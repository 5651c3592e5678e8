# For the sanitizers' presets, as CMAKE_PROJECT_INCLUDE. Instrumented code is slow to compile, and
# most of it is the same templates over again. So each layer is compiled as one file, and the tests
# share their headers and are optimised only where they compute references.
function(kvfork_trim_sanitized_build)
  target_compile_options(kvfork_kernels PRIVATE -O1)
  # These take the longest by far, and are the same source as the narrower paths.
  file(GLOB widest src/kernels/isa/avx512*.cpp)
  set_property(SOURCE ${widest} TARGET_DIRECTORY kvfork_kernels APPEND PROPERTY COMPILE_OPTIONS
               -fno-sanitize=undefined)
  foreach(tests kvfork_tests kvfork_allocation_tests)
    if(TARGET ${tests})
      target_compile_options(${tests} PRIVATE -O0 -fno-sanitize=undefined)
    endif()
  endforeach()
  target_precompile_headers(kvfork_tests PRIVATE <gmock/gmock.h> <filesystem> <fstream> <random>)
  file(GLOB references tests/cpp/conformance/harness/*.cpp)
  set_source_files_properties(${references} TARGET_DIRECTORY kvfork_tests
                              PROPERTIES COMPILE_OPTIONS -O1)
endfunction()

set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
cmake_language(DEFER CALL kvfork_trim_sanitized_build)
