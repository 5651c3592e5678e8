set(sources dispatch.cpp isa/scalar.cpp)
macro(code_path file)
  list(APPEND sources isa/${file})
  set_property(SOURCE isa/${file} PROPERTY COMPILE_OPTIONS ${ARGN})
endmacro()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  code_path(avx2.cpp ${avx2})
  code_path(avx512.cpp ${avx512})
  code_path(avx512_vnni.cpp ${avx512} -mavx512vnni)
  code_path(avx512_bf16.cpp ${avx512} -mavx512vnni -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  code_path(neon.cpp)
  code_path(neon_dot.cpp -march=armv8.2-a+dotprod)
  code_path(neon_bf16.cpp -march=armv8.2-a+dotprod+bf16)
endif()

kvfork_layer(kernels SOURCES ${sources} USES tensor)
# Unoptimised, the tiles are too slow even to debug with.
target_compile_options(kvfork_kernels PRIVATE -O3 -fno-math-errno)

# generic/ and isa/ are this layer's own.
set(internals "${CMAKE_CURRENT_BINARY_DIR}/internals")
file(MAKE_DIRECTORY "${internals}")
file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${internals}/kernels" SYMBOLIC)
target_include_directories(kvfork_kernels PRIVATE "${internals}")
