file(GLOB host_sources CONFIGURE_DEPENDS *.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu)
kvfork_layer(cuda
  SOURCES ${host_sources} ${kernel_sources}
  HEADERS kernels/*.h kernels/*.cuh
  USES backend)
kvfork_compile_cuda(kvfork_cuda ${kernel_sources})
