# Runs the CUDA backend's own sources on the host. Defines the functions that cmake/Cuda.cmake does.
add_library(kvfork_stand_in STATIC
  device_calls.cpp driver.cpp fiber.cpp grid.cpp memory.cpp report.cpp stream_calls.cpp warp.cpp)
kvfork_compile_options(kvfork_stand_in)
target_include_directories(kvfork_stand_in PRIVATE include)
# It is the kernels that are on trial, and they spend most of their time in here.
target_compile_options(kvfork_stand_in PRIVATE -O3 -fno-sanitize=all)
target_link_options(kvfork_stand_in INTERFACE -fsanitize=address,undefined)
# A shadow stack does not survive a switch of fibers.
set_source_files_properties(fiber.cpp PROPERTIES COMPILE_OPTIONS -fcf-protection=none)

# Many of the stand-in's checks are the sanitizers', so its users always have them.
function(kvfork_compile_cuda target)
  target_include_directories(${target} BEFORE PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/include")
  target_compile_options(${target} PRIVATE -O1 -g1 -UNDEBUG -fno-omit-frame-pointer
                                           -fsanitize=address,undefined -fno-sanitize-recover=all)
  if(ARGN)
    # nvcc includes the runtime's header unasked, and lets a vector type alias its elements.
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX
      COMPILE_OPTIONS "-includecuda_runtime.h;-fno-strict-aliasing;-Wno-unknown-pragmas")
  endif()
endfunction()

function(kvfork_link_cuda_runtime target)
  target_link_libraries(${target} PUBLIC $<BUILD_INTERFACE:kvfork_stand_in>)
endfunction()
