set(KVFORK_AVX2_FLAGS -mavx2 -mfma -mf16c)
set(KVFORK_AVX512_FLAGS ${KVFORK_AVX2_FLAGS} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(KVFORK_AVX512_FLAGS ${KVFORK_AVX512_FLAGS} PARENT_SCOPE)

set(sources dispatch.cpp isa/scalar.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND sources isa/avx2.cpp isa/avx512.cpp isa/avx512_bf16.cpp)
  set_property(SOURCE isa/avx2.cpp PROPERTY COMPILE_OPTIONS ${KVFORK_AVX2_FLAGS})
  set_property(SOURCE isa/avx512.cpp PROPERTY COMPILE_OPTIONS ${KVFORK_AVX512_FLAGS})
  set_property(SOURCE isa/avx512_bf16.cpp PROPERTY COMPILE_OPTIONS ${KVFORK_AVX512_FLAGS}
                                                   -mavx512bf16)
endif()

kvfork_layer(kernels SOURCES ${sources} USES tensor)
# Unoptimised, the tiles are too slow even to debug with.
target_compile_options(kvfork_kernels PRIVATE -O3 -fno-math-errno)

# generic/ and isa/ are this layer's own.
set(KVFORK_KERNEL_INTERNALS "${CMAKE_CURRENT_BINARY_DIR}/internals")
set(KVFORK_KERNEL_INTERNALS "${KVFORK_KERNEL_INTERNALS}" PARENT_SCOPE)
file(MAKE_DIRECTORY "${KVFORK_KERNEL_INTERNALS}")
file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${KVFORK_KERNEL_INTERNALS}/kernels" SYMBOLIC)
target_include_directories(kvfork_kernels PRIVATE "${KVFORK_KERNEL_INTERNALS}")
