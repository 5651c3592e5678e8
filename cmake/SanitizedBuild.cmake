# For the sanitizers' presets, as CMAKE_PROJECT_INCLUDE. Instrumented code is slow to compile, and
# most of it is the same templates over again. So each layer is compiled as one file, and the tests
# are optimised only in their harness, which computes references.
function(kvfork_trim_sanitized_build)
  # Watching the scopes of the tiles' inlined lambdas would triple the time.
  foreach(kernels kvfork_kernels kvfork_amx_stand_in)
    if(TARGET ${kernels})
      target_compile_options(${kernels} PRIVATE -fno-sanitize-address-use-after-scope)
    endif()
  endforeach()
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
  if(TARGET kvfork_harness)
    target_compile_options(kvfork_harness PRIVATE -fno-sanitize=undefined)
  endif()
endfunction()

set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
cmake_language(DEFER CALL kvfork_trim_sanitized_build)
