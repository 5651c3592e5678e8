# Runs the CUDA backend's own sources on the host. Defines the functions that cmake/Cuda.cmake does.
add_library(kvfork_stand_in STATIC
  device_calls.cpp driver.cpp fiber.cpp grid.cpp memory.cpp report.cpp stream_calls.cpp warp.cpp)
kvfork_compile_options(kvfork_stand_in)
target_include_directories(kvfork_stand_in PUBLIC include)
# It is the kernels that are on trial, and they spend most of their time in here.
target_compile_options(kvfork_stand_in PRIVATE -O3 -fno-sanitize=all)
# A shadow stack would take a switch of fibers for an attack.
set_source_files_properties(fiber.cpp PROPERTIES COMPILE_OPTIONS -fcf-protection=none)

function(kvfork_compile_cuda target)
  target_include_directories(${target} BEFORE PUBLIC "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/include")
  # nvcc includes the runtime's header unasked, and lets a vector type alias its elements.
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX
    COMPILE_OPTIONS "-includecuda_runtime.h;-fno-strict-aliasing;-Wno-unknown-pragmas")
endfunction()

function(kvfork_link_cuda_runtime target)
  target_link_libraries(${target} PUBLIC $<BUILD_INTERFACE:kvfork_stand_in>)
endfunction()
